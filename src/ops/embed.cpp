// Embedding tables. Row scales and the addend are optional.

#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

class EmbedBackward final : public Op {
 public:
  enum InputSlot : uint8_t { kIds, kRowScales, kDY };

  EmbedBackward(WeightId table, int32_t padding_id) : table_(table), padding_id_(padding_id) {}
  std::string_view name() const override { return "embedding"; }
  std::vector<WeightId> trains() const override { return {table_}; }
  void run(Context& context) const override {
    context.backend().embed_backward(context.input(kIds).as<int32_t>(),
                                     context.input(kRowScales).as<float>(), padding_id_,
                                     context.input(kDY), context.gradient(table_));
  }

 private:
  WeightId table_;
  int32_t padding_id_;
};

class Embed final : public Op {
 public:
  enum InputSlot : uint8_t { kIds, kRowScales, kAddend };

  Embed(WeightId table, int32_t padding_id) : table_(table), padding_id_(padding_id) {}
  std::string_view name() const override { return "embedding"; }
  std::vector<WeightId> weights() const override { return {table_}; }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kAddend}; }
  int addend_input() const override { return kAddend; }

  void run(Context& context) const override {
    context.backend().embed({context.input(kIds).as<int32_t>(),
                             context.input(kRowScales).as<float>(), context.weight(table_),
                             context.input(kAddend), context.output(0)});
  }

  void backward(Backward& rule) const override {
    const Value dy = rule.output_gradient(0);
    if (rule.is_trainable(table_)) {
      rule.emit(std::make_shared<EmbedBackward>(table_, padding_id_),
                {rule.input(kIds), rule.input(kRowScales), dy}, {});
    }
    rule.give(kAddend, dy);
  }

 private:
  WeightId table_;
  int32_t padding_id_;
};

}  // namespace

Value Scope::embed(std::string_view name, Value ids, int64_t count, int64_t width,
                   const EmbedOptions& options) const {
  const std::string path = path_of(name);
  const bool trained = builder_->treat({path, ModuleKind::Embedding, count, width}).trained_whole;
  const WeightId table =
      builder_->declare({.name = path + ".weight",
                         .source = (options.tied_to.empty() ? path : options.tied_to) + ".weight",
                         .role = WeightRole::Table,
                         .shape = {count, width},
                         .layout = builder_->dense(count, width, trained),
                         .trainable = trained},
                        block_);
  return builder_->emit(block_, std::make_shared<Embed>(table, options.padding_id),
                        {ids, options.row_scales, options.addend},
                        builder_->graph.like(ids, width));
}

}  // namespace shardtune
