#include "ops/attention.h"

#include <algorithm>

#include "core/error.h"
#include "graph/decode_spec.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {
namespace {

AttentionGrads resolve_grads(const Context& context) {
  return {context.input(Attention::kDOut), context.output(0), context.output(1), context.output(2)};
}

}  // namespace

AttentionBounds Attention::bounds(const Bucket& bucket, const Bucket& limits) const {
  const auto is_of_tokens = [](Axis axis) {
    return axis == Axis::Tokens || axis == Axis::WholeTokens;
  };
  if (bucket.full_segments > 0 && is_of_tokens(spec_.query_axis) && is_of_tokens(spec_.key_axis)) {
    const int64_t rows = bucket.full_segments * bucket.longest;
    return {bucket.full_segments, rows, rows, bucket.longest, bucket.longest, true};
  }
  const auto longest = [&](Axis axis) {
    if (axis == Axis::Fixed) return spec_.cache_length;
    return axis == Axis::SourceTokens ? bucket.longest_source : bucket.longest;
  };
  // Bounding rows by the other sizes, and not by the bucket's own, lets buckets share a plan.
  const auto rows = [&](Axis axis) {
    const int64_t most = bucket.segments * longest(axis);
    return axis == Axis::Fixed ? most
                               : std::max(bucket.count(axis), std::min(most, limits.count(axis)));
  };
  return {bucket.segments, rows(spec_.query_axis), rows(spec_.key_axis), longest(spec_.query_axis),
          longest(spec_.key_axis)};
}

int64_t Attention::workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                                   const Sizing& sizing) const {
  const Bucket& limits = sizing.limits;
  const auto bytes_for = [&](const Bucket& bucket) {
    return attention_workspace_bytes(sizing.target, spec_.shape, bounds(bucket, limits),
                                     is_backward_);
  };
  if (!spec_.shape.cached) return bytes_for(limits);
  // A step of decoding takes another kernel.
  return std::max(bytes_for(limits),
                  bytes_for(round_decoding_step({.tokens = limits.segments}, limits)));
}

AttentionArgs Attention::resolve(const Context& context) const {
  return {.shape = spec_.shape,
          .bounds = bounds(context.bucket(), context.sizing().limits),
          .query_offsets = context.input(kQueryOffsets).as<int32_t>(),
          .key_offsets = context.input(kKeyOffsets).as<int32_t>(),
          .bias = context.floats(spec_.bias),
          .sinks = spec_.split.own_floats(context, spec_.sinks),
          .q = context.input(kQ),
          .k = context.input(kK),
          .v = context.input(kV),
          .out = is_backward_ ? context.input(kOut) : context.output(0),
          .log_sums = (is_backward_ ? context.input(kLogSums) : context.output(1)).as<float>(),
          .workspace = context.workspace(),
          .cache = {context.input(kPages).as<int32_t>(), context.input(kPages).stride}};
}

void Attention::prepare(Context& context) const {
  const AttentionGrads grads = is_backward_ ? resolve_grads(context) : AttentionGrads{};
  context.note("attention: " + context.backend().prepare_attention(
                                   resolve(context), is_backward_ ? &grads : nullptr));
}

void Attention::run(Context& context) const {
  if (is_backward_) {
    context.backend().attention_backward(resolve(context), resolve_grads(context));
  } else {
    context.backend().attention(resolve(context));
  }
}

void Attention::backward(Backward& rule) const {
  std::vector<Value> inputs;
  for (int slot = kQ; slot <= kPages; ++slot) inputs.push_back(rule.input(slot));
  inputs.insert(inputs.end(), {rule.output(0), rule.output(1), rule.output_gradient(0)});
  // Contiguous, or cuDNN would need copies. Rope's backward pass moves dq and dk on for free.
  std::vector<Value> gradients;
  for (int slot = kQ; slot <= kV; ++slot) {
    ValueType type = rule.graph().like(rule.input(slot));
    type.contiguous = true;
    gradients.push_back(rule.graph().add_value(type));
  }
  rule.emit(std::make_shared<Attention>(spec_, true), inputs, gradients);
  for (int slot = kQ; slot <= kV; ++slot) rule.give(slot, gradients[slot]);
}

}  // namespace ops

Value Scope::attention(Value q, Value k, Value v, const Sequences& queries, const Sequences& keys,
                       const AttentionShape& shape, const RelativeBias* bias) const {
  ST_ASSERT(width(q) == shape.heads * shape.head_dim && shape.heads % shape.kv_heads == 0);
  ST_ASSERT(width(k) == shape.kv_heads * shape.head_dim && width(v) == width(k));
  ST_ASSERT((bias != nullptr) == (shape.bias_reach > 0));
  ops::AttentionSpec spec{shape, queries.axis, keys.axis};
  if (!shape.causal) builder_->graph.sharing.reset();
  if (bias != nullptr) {
    spec.bias =
        builder_->declare({.name = bias->tensor,
                           .source = bias->tensor,
                           .role = WeightRole::Table,
                           .shape = bias->stored_shape,
                           .transform = bias->expand,
                           .layout = {.rows = 2 * shape.bias_reach + 1, .cols = shape.heads}},
                          block_);
  }
  if (shape.has_sinks)
    spec.sinks = builder_->declare_floats(path_of("sinks"), {shape.heads}, block_);
  Graph& graph = builder_->graph;
  const Value out = graph.add_value(graph.like(q));
  const Value log_sums =
      graph.add_value({.axis = queries.axis, .cols = shape.heads, .contiguous = true});
  graph.nodes.push_back({std::make_shared<ops::Attention>(spec),
                         {q, k, v, queries.offsets, keys.offsets, {}},
                         {out, log_sums},
                         block_});
  return out;
}

}  // namespace shardtune
