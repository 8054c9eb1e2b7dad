// A model's head, in the two ways that a loss can use it. Each takes one pass over the vocabulary
// for the forward and the backward pass together, unless scores come from a head that is trained.

#include <algorithm>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/chunked_head.h"
#include "ops/rows.h"

namespace shardtune {
namespace {

using ops::ChunkedHead;

class HeadOp : public Op {
 public:
  enum InputSlot : uint8_t { kX, kKeys, kLabels, kRowTargets, kDLosses };
  enum OutputSlot : uint8_t { kLosses, kClasses, kLogits, kDetails, kSlopes };

  explicit HeadOp(ChunkedHead head) : head_(std::move(head)) {}
  std::string_view name() const final { return "head and loss"; }
  std::vector<WeightId> weights() const final { return head_.weights(); }
  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const final {
    return head_.workspace_bytes(sizing);
  }
  const ChunkedHead& head() const { return head_; }

 protected:
  static ChunkedHead::Job job_for(const Context& context) {
    return {context.input(kX), context.input(kKeys), context.input(kLabels),
            context.input(kRowTargets)};
  }

 private:
  ChunkedHead head_;
};

// Computes the logits again, or for a loss the only time. A loss has its weights in kDLosses.
// Output: an optional dx.
class HeadBackward final : public HeadOp {
 public:
  HeadBackward(ChunkedHead head, bool is_loss) : HeadOp(std::move(head)), is_loss_(is_loss) {}
  bool is_loss() const override { return is_loss_; }
  std::vector<WeightId> trains() const override { return head().adapted_weights(); }
  int products(const Node& node) const override { return node.outputs[0] ? 2 : 1; }
  void run(Context& context) const override {
    ChunkedHead::Job job = job_for(context);
    job.differentiates = true;
    job.row_factors = context.input(kDLosses);
    job.dx = context.output(0);
    job.state = is_loss_ ? context.step_state() : nullptr;
    job.loss_sum = is_loss_ ? context.loss_sum() : nullptr;
    head().run(context, job);
  }

 private:
  bool is_loss_;
};

// A row's slope is the gradient of its own loss by its own x.
class HeadForward final : public HeadOp {
 public:
  enum OptionalInput : uint8_t { kWeights = kRowTargets + 1 };

  HeadForward(ChunkedHead head, bool is_loss) : HeadOp(std::move(head)), is_loss_(is_loss) {}
  bool is_loss() const override { return is_loss_; }
  int products(const Node& node) const override { return node.outputs[kSlopes] ? 2 : 1; }

  void run(Context& context) const override {
    ChunkedHead::Job job = job_for(context);
    job.losses = context.output(kLosses);
    job.classes = context.output(kClasses);
    job.logits = context.output(kLogits);
    job.details = context.output(kDetails);
    job.dx = context.output(kSlopes);
    job.differentiates = static_cast<bool>(job.dx);
    head().run(context, job);
  }

  void backward(Backward& rule) const override {
    const Value dx = rule.wants(kX) ? rule.new_gradient(kX) : Value{};
    const Value d_losses = is_loss_ ? rule.input(kWeights) : rule.output_gradient(kLosses);
    if (is_loss_ || !head().adapted_weights().empty()) {
      rule.emit(std::make_shared<HeadBackward>(head(), is_loss_),
                {rule.input(kX), rule.input(kKeys), rule.input(kLabels), rule.input(kRowTargets),
                 d_losses},
                {dx});
    } else {
      const Value slopes = rule.keep_output(kSlopes, rule.graph().like(rule.input(kX)));
      rule.emit(std::make_shared<ops::ScaleRows>(), {slopes, d_losses}, {dx});
    }
    rule.give(kX, dx);
  }

 private:
  bool is_loss_;
};

// A head's trained rows, as a head of their own.
ops::Projections trained_rows_of(const ops::Projection& head, const Graph& graph) {
  if (head.token_rows == kNoWeight) return {};
  return {{{.weight = head.token_rows,
            .layout = graph.weights[head.token_rows].layout,
            .trained_whole = true}}};
}

Value add_rows(Graph& graph, DType dtype, int64_t cols) {
  return graph.add_value({.axis = Axis::Labels, .cols = cols, .dtype = dtype, .contiguous = true});
}

}  // namespace

void Scope::add_head(const HeadInput& head, LossKind kind, bool is_loss, Value weights,
                     const HeadOutputs& outputs) const {
  Graph& graph = builder_->graph;
  const HeadOptions& options = head.options;
  const Value x = head.rows;
  ST_ASSERT(graph.type(x).axis == Axis::Labels);
  const std::string path = path_of(head.name);
  std::string bias_name = options.bias_name;
  if (options.bias && bias_name.empty()) bias_name = path + ".bias";
  const ops::Projections linear{{builder_->projection(
      {.path = path,
       .out_features = head.classes,
       .in_features = width(x),
       .is_head = true,
       .token_table = options.token_table},
      options.tied_to.empty() ? path : options.tied_to, bias_name, options.classifier, block_)}};
  graph.need_spare_cols(x, linear.thin_width());

  const Value keys =
      linear.parts[0].lora_dropout > 0 ? builder_->dropout_keys(graph.like(x)) : Value{};
  const Value labels = integer_input(
      Axis::Labels,
      [](const MicroBatch& batch, std::span<int32_t> out) {
        std::ranges::copy(batch.labels, out.begin());
      },
      kNoLabel);
  const bool has_targets = kind == LossKind::SquaredError || kind == LossKind::Binary;
  const Value targets = has_targets ? column(kTargets, Axis::Labels, head.classes) : Value{};
  // A classifier's few logits cost nothing in f32, and a regression needs the digits.
  const ChunkedHead chunked(linear, trained_rows_of(linear.parts[0], graph), kind,
                            options.classifier ? DType::F32 : graph.dtype, options.soft_cap,
                            options.temperature);
  graph.nodes.push_back({std::make_shared<HeadForward>(chunked, is_loss),
                         {x, keys, labels, targets, weights},
                         {outputs.losses, outputs.classes, outputs.logits, outputs.details, {}},
                         block_});
}

HeadOutputs Scope::head_loss(const HeadInput& head, LossKind kind, Value weights) const {
  Graph& graph = builder_->graph;
  const HeadOutputs outputs{
      .losses = add_rows(graph, DType::F32, 1),
      .classes = add_rows(graph, DType::I32, 1),
      .logits = head.options.classifier ? add_rows(graph, DType::F32, head.classes) : Value{}};
  add_head(head, kind, true, weights, outputs);
  return outputs;
}

HeadOutputs Scope::head_scores(const HeadInput& head, LossKind kind, bool with_details) const {
  Graph& graph = builder_->graph;
  const HeadOutputs outputs{
      .losses = add_rows(graph, DType::F32, 1),
      .details = with_details ? add_rows(graph, DType::F32, kRowDetails) : Value{}};
  add_head(head, kind, false, {}, outputs);
  return outputs;
}

const ChunkedHead* ops::head_of(const Node& node) {
  const auto* forward = node.as<HeadForward>();
  return forward != nullptr ? &forward->head() : nullptr;
}

}  // namespace shardtune
