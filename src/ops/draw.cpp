// The end of a decoding program: the head's logits, and a token drawn from each row of them.

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/chunked_head.h"
#include "ops/passes.h"

namespace shardtune::ops {
namespace {

class HeadLogits final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kBias };

  explicit HeadLogits(ChunkedHead head) : head_(std::move(head)) {}
  std::string_view name() const override { return "head"; }
  std::vector<WeightId> weights() const override { return head_.weights(); }
  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const override {
    return head_.workspace_bytes(sizing);
  }
  void run(Context& context) const override {
    head_.run(
        context,
        {.x = context.input(kX), .logits = context.output(0), .logit_bias = context.input(kBias)});
  }

 private:
  ChunkedHead head_;
};

class DrawTokens final : public Op {
 public:
  enum InputSlot : uint8_t { kLogits, kKeys, kSeen };
  enum OutputSlot : uint8_t { kTokens, kLogProbs };

  explicit DrawTokens(const SampleArgs& rules) : rules_(rules) {}
  std::string_view name() const override { return "sampling"; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override {
    return sample_workspace_bytes(sizing.limits.labels, graph.type(node.inputs[kLogits]).cols);
  }
  void run(Context& context) const override {
    SampleArgs args = rules_;
    args.logits = context.input(kLogits);
    args.keys = context.input(kKeys).as<uint32_t>();
    args.seen = context.input(kSeen);
    args.tokens = context.output(kTokens).as<int32_t>();
    args.log_probs = context.output(kLogProbs).as<float>();
    args.workspace = context.workspace();
    context.backend().sample(args);
  }

 private:
  SampleArgs rules_;
};

Value add_suppression(Graph& graph, const DecodeSpec& spec, const ChunkedHead& head) {
  if (spec.suppressed.empty() && spec.suppressed_at_start.empty()) return {};
  const auto fill = [spec](const MicroBatch& batch, std::span<float> bias) {
    for (const int32_t token : spec.suppressed) bias[token] = -INFINITY;
    if (!batch.decoding.reads_prompts) return;
    for (const int32_t token : spec.suppressed_at_start) bias[token] = -INFINITY;
  };
  const Value bias = graph.add_value(
      {.axis = Axis::Fixed, .cols = head.classes(), .dtype = head.dtype(), .contiguous = true});
  graph.inputs.push_back({.value = bias, .fill_floats = fill});
  return bias;
}

Value add_draw_keys(Graph& graph) {
  const auto fill = [](const MicroBatch& batch, std::span<int32_t> out) {
    auto half = out.begin();
    for (const Draw& draw : batch.decoding.draws) {
      *half++ = static_cast<int32_t>(draw.key);
      *half++ = static_cast<int32_t>(draw.key >> 32);
    }
  };
  return graph.add_input(Axis::Labels, fill, 0, 2);
}

Value add_seen_tokens(Graph& graph, const DecodeSpec& spec) {
  if (spec.filters.repetition_penalty == 1) return {};
  const auto fill = [length = spec.length](const MicroBatch& batch, std::span<int32_t> out) {
    for (int64_t row = 0; const Draw& draw : batch.decoding.draws)
      std::ranges::copy(draw.seen, out.begin() + (length * row++));
  };
  const Value seen = graph.add_input(Axis::Labels, fill, -1);
  graph.values[seen.id].cols = spec.length;
  return seen;
}

}  // namespace

void draw_tokens(Graph& graph, const DecodeSpec& spec) {
  // A reference model's head comes before the policy's.
  const auto last = std::ranges::find_if(graph.nodes.rbegin(), graph.nodes.rend(), head_of);
  ST_ASSERT(last != graph.nodes.rend());
  const Node old = *last;
  const ChunkedHead& head = *head_of(old);

  const Value logits =
      graph.add_value({.axis = Axis::Labels, .cols = head.classes(), .dtype = head.dtype()});
  const Value tokens =
      graph.add_value({.axis = Axis::Labels, .dtype = DType::I32, .contiguous = true});
  const Value log_probs = graph.add_value({.axis = Axis::Labels, .contiguous = true});
  const SampleArgs rules{.soft_cap = head.soft_cap(),
                         .filters = spec.filters,
                         .log_prob_temperature = spec.log_prob_temperature};
  graph.nodes.push_back({std::make_shared<HeadLogits>(head),
                         {old.inputs.front(), add_suppression(graph, spec, head)},
                         {logits},
                         old.block});
  graph.nodes.push_back({std::make_shared<DrawTokens>(rules),
                         {logits, add_draw_keys(graph), add_seen_tokens(graph, spec)},
                         {tokens, log_probs},
                         old.block});
  graph.results = {{results::kDrawnTokens, tokens}, {results::kDrawnLogProbs, log_probs}};
}

}  // namespace shardtune::ops
