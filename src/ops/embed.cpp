// Embedding tables, with LoRA or with some rows trained. Row scales and the addend are optional.

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

constexpr int32_t kNoRow = -1;

// `kTrainedIds` are the rows that get the gradient; `frozen_id` among them gets none.
class EmbedOp : public Op {
 public:
  enum InputSlot : uint8_t { kTrainedIds, kRowScales };

  EmbedOp(const ops::Projection& table, int32_t frozen_id)
      : table_{{table}}, frozen_id_(frozen_id) {}
  std::string_view name() const final { return "embedding"; }

 protected:
  const ops::Projection& table() const { return table_.parts.front(); }
  std::vector<LinearPart> adapter(const Context& context) const {
    return table_.resolve_adapters(context, {});
  }
  int32_t frozen_id() const { return frozen_id_; }

 private:
  ops::Projections table_;
  int32_t frozen_id_;
};

// With an adapter, its output is room for d_thin.
class EmbedBackward final : public EmbedOp {
 public:
  enum InputSlot : uint8_t { kDY = kRowScales + 1, kThin };

  using EmbedOp::EmbedOp;
  std::vector<WeightId> trains() const override {
    if (table().lora_rank == 0) return {table().weight};
    return {table().lora_a, table().lora_b};
  }

  void run(Context& context) const override {
    Matrix gradient = context.input(kDY);
    if (const int64_t rank = table().lora_rank; rank > 0) {
      context.backend().lora_up_backward(gradient, adapter(context), context.input(kThin),
                                         context.output(0));
      gradient = context.output(0).column_range(0, rank);
    }
    context.backend().embed_backward(context.input(kTrainedIds).as<int32_t>(),
                                     context.input(kRowScales).as<float>(), frozen_id(), gradient,
                                     context.gradient(trains().front()));
  }
};

// Outputs: the rows, and an adapter's thin.
class Embed final : public EmbedOp {
 public:
  enum InputSlot : uint8_t { kIds = kRowScales + 1, kAddend };

  using EmbedOp::EmbedOp;
  std::vector<WeightId> weights() const override {
    return {table().weight, table().lora_a, table().lora_b};
  }
  std::vector<int> may_overwrite(int output) const override {
    return output == 0 ? std::vector<int>{kAddend} : std::vector<int>();
  }
  int addend_input() const override { return kAddend; }

  void run(Context& context) const override {
    const auto* ids = context.input(kIds).as<int32_t>();
    const auto* scales = context.input(kRowScales).as<float>();
    context.backend().embed(
        {ids, scales, context.weight(table().weight), context.input(kAddend), context.output(0)});
    if (table().lora_rank == 0) return;
    context.backend().embed_adapter(
        {ids, scales, adapter(context).front().adapter, context.output(1), context.output(0)});
  }

  void backward(Backward& rule) const override {
    const Value dy = rule.output_gradient(0);
    const Value thin = rule.output(1);
    if (rule.is_trainable(thin ? table().lora_a : table().weight)) {
      rule.emit(std::make_shared<EmbedBackward>(table(), frozen_id()),
                {rule.input(kTrainedIds), rule.input(kRowScales), dy, thin},
                {thin ? rule.graph().add_value(rule.graph().type(thin)) : Value{}});
    }
    rule.give(kAddend, dy);
  }
};

// Another input, which the host makes from the input `ids`.
Value translated(Graph& graph, Value ids, const std::function<int32_t(int32_t)>& translate) {
  const auto input = std::ranges::find(graph.inputs, ids, &Input::value);
  ST_ASSERT(input != graph.inputs.end());
  const auto fill = [translate, original = input->fill_integers](const MicroBatch& batch,
                                                                 std::span<int32_t> out) {
    original(batch, out);
    std::ranges::transform(out, out.begin(), translate);
  };
  return graph.add_input(graph.type(ids).axis, fill, kNoRow);
}

}  // namespace

Value Scope::embed(std::string_view name, Value ids, int64_t count, int64_t width,
                   const EmbedOptions& options) const {
  Graph& graph = builder_->graph;
  const Module module{.path = path_of(name),
                      .kind = ModuleKind::Embedding,
                      .out_features = count,
                      .in_features = width,
                      .token_table = options.token_table};
  const Treatment treatment = builder_->treat(module);
  const bool whole = treatment.trained_whole;
  // To its adapter, a table is the transpose of a linear.
  ops::Projection table{.layout = {.rows = width, .cols = count}};
  table.weight = builder_->declare(
      {.name = module.path + ".weight",
       .source = (options.tied_to.empty() ? module.path : options.tied_to) + ".weight",
       .role = WeightRole::Table,
       .shape = {count, width},
       .layout = builder_->dense(count, width, whole),
       .trainable = whole},
      block_);
  builder_->adapt(table, module, treatment, block_);

  const auto look_up = [&](const ops::Projection& part, Value rows, Value trained_rows,
                           int32_t frozen_id, Value addend) {
    const ValueType type = graph.like(ids, width);
    const Value out = builder_->emit(block_, std::make_shared<Embed>(part, frozen_id),
                                     {trained_rows, options.row_scales, rows, addend}, type);
    graph.nodes.back().outputs.push_back(
        part.lora_rank > 0
            ? graph.add_value(ops::Projections::thin_type(type, thin_width(part.lora_rank)))
            : Value{});
    return out;
  };
  if (!treatment.tokens) return look_up(table, ids, ids, options.padding_id, options.addend);

  // Each token takes its row from one of two tables, and zeros from the other.
  std::unordered_map<int32_t, int32_t> rows;
  for (const int32_t id : treatment.tokens->ids) rows.emplace(id, rows.size());
  const auto trained_rows = [&](int32_t left_out) {
    return translated(graph, ids, [rows, left_out](int32_t id) {
      return id != left_out && rows.contains(id) ? rows.at(id) : kNoRow;
    });
  };
  const Value frozen_rows =
      translated(graph, ids, [rows](int32_t id) { return rows.contains(id) ? kNoRow : id; });
  const Value frozen = look_up(table, frozen_rows, frozen_rows, kNoRow, options.addend);
  const Value own_rows = trained_rows(kNoRow);
  return look_up({.weight = table.token_rows}, own_rows, trained_rows(options.padding_id), kNoRow,
                 frozen);
}

}  // namespace shardtune
