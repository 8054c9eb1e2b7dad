#include "core/error.h"
#include "ops/attention.h"
#include "ops/passes.h"
#include "ops/rows.h"

namespace shardtune::ops {
namespace {

// Sequence s owns the cache rows from s * length on.
struct CacheInputs {
  Value rows;  // where each new token goes
  Value offsets;
  Value counts;
  Value source_counts;
};

CacheInputs add_cache_inputs(Graph& graph, int32_t length) {
  const auto rows = [length](const MicroBatch& batch, std::span<int32_t> out) {
    const TokenStream& tokens = batch.tokens;
    for (int32_t segment = 0; segment + 1 < std::ssize(tokens.offsets); ++segment) {
      for (int32_t row = tokens.offsets[segment]; row < tokens.offsets[segment + 1]; ++row) {
        ST_ASSERT(tokens.positions[row] < length);
        out[row] = segment * length + tokens.positions[row];
      }
    }
  };
  const auto offsets = [length](const MicroBatch& batch, std::span<int32_t> out) {
    const auto segments = static_cast<int32_t>(batch.tokens.offsets.size()) - 1;
    for (int32_t segment = 0; segment < std::ssize(out); ++segment)
      out[segment] = std::min(segment, segments) * length;
  };
  const auto counts = [](const MicroBatch& batch, std::span<int32_t> out) {
    const std::vector<int32_t>& ends = batch.tokens.offsets;
    for (size_t next = 1; next < ends.size(); ++next) {
      if (ends[next] > ends[next - 1]) out[next - 1] = batch.tokens.positions[ends[next] - 1] + 1;
    }
  };
  const auto source_counts = [](const MicroBatch& batch, std::span<int32_t> out) {
    const std::vector<int32_t>& ends = batch.source.offsets;
    for (size_t next = 1; next < ends.size(); ++next) out[next - 1] = ends[next] - ends[next - 1];
  };
  return {graph.add_input(Axis::Tokens, rows, -1),
          graph.add_input(Axis::Segments, offsets, 0, 1, 1),
          graph.add_input(Axis::Segments, counts), graph.add_input(Axis::Segments, source_counts)};
}

}  // namespace

void cache_keys(Graph& graph, int64_t sequences, int64_t length) {
  const CacheInputs cache = add_cache_inputs(graph, static_cast<int32_t>(length));
  const auto append = std::make_shared<PlaceRows>(false);
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const auto* attention = node.as<Attention>();
    if (attention != nullptr && attention->spec().query_axis == Axis::Tokens) {
      AttentionSpec spec = attention->spec();
      // An encoder's keys are made once, and simply stay where they are.
      const bool grows = spec.key_axis == Axis::Tokens;
      for (const int slot : {Attention::kK, Attention::kV}) {
        if (grows) {
          const Value fresh = node.inputs[slot];
          node.inputs[slot] = graph.add_value(
              {Axis::Fixed, graph.type(fresh).cols, graph.dtype, sequences * length});
          nodes.push_back({append, {fresh, cache.rows}, {node.inputs[slot]}, node.block});
        }
        graph.persistent.push_back(node.inputs[slot]);
      }
      if (grows) {
        spec.key_axis = Axis::Fixed;
        spec.cache_length = length;
        node.inputs[Attention::kKeyOffsets] = cache.offsets;
      }
      spec.shape.cached = true;
      node.inputs[Attention::kKeyCounts] = grows ? cache.counts : cache.source_counts;
      node.op = std::make_shared<Attention>(spec);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace shardtune::ops
