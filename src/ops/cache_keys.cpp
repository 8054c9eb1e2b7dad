#include "core/error.h"
#include "ops/attention.h"
#include "ops/delta.h"
#include "ops/passes.h"
#include "ops/rows.h"

namespace shardtune::ops {
namespace {

// Calls visit(segment, row) for each new token.
void for_each_token(const TokenStream& tokens, const std::function<void(int32_t, int32_t)>& visit) {
  for (int32_t segment = 0; segment + 1 < std::ssize(tokens.offsets); ++segment) {
    for (int32_t row = tokens.offsets[segment]; row < tokens.offsets[segment + 1]; ++row)
      visit(segment, row);
  }
}

// Sequence s owns the cache rows from s * length on.
struct CacheInputs {
  Value rows;  // where each new token goes
  Value offsets;
  Value counts;
  Value source_counts;
};

CacheInputs add_cache_inputs(Graph& graph, int32_t length) {
  const auto rows = [length](const MicroBatch& batch, std::span<int32_t> out) {
    for_each_token(batch.tokens, [&](int32_t segment, int32_t row) {
      ST_ASSERT(batch.tokens.positions[row] < length);
      out[row] = segment * length + batch.tokens.positions[row];
    });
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

// A convolution's history is a ring of `width` rows for each sequence.
struct HistoryInputs {
  Value read;   // see ConvolveArgs::history_rows
  Value write;  // where each new token goes, if it is among the last
};

HistoryInputs add_history_inputs(Graph& graph, int32_t width) {
  const auto read = [width](const MicroBatch& batch, std::span<int32_t> out) {
    for_each_token(batch.tokens, [&](int32_t segment, int32_t row) {
      const int32_t position = batch.tokens.positions[row];
      for (int32_t d = row - batch.tokens.offsets[segment] + 1; d < width && d <= position; ++d)
        out[row * width + d] = segment * width + (position - d) % width;
    });
  };
  const auto write = [width](const MicroBatch& batch, std::span<int32_t> out) {
    for_each_token(batch.tokens, [&](int32_t segment, int32_t row) {
      if (row + width >= batch.tokens.offsets[segment + 1])
        out[row] = segment * width + batch.tokens.positions[row] % width;
    });
  };
  return {graph.add_input(Axis::Tokens, read, -1, width), graph.add_input(Axis::Tokens, write, -1)};
}

class Cacher {
 public:
  Cacher(Graph& graph, int64_t sequences, int64_t length)
      : graph_(graph),
        sequences_(sequences),
        length_(length),
        inputs_(add_cache_inputs(graph, static_cast<int32_t>(length))) {}

  std::vector<Node> rewrite() {
    for (Node& node : graph_.nodes) {
      const auto* attention = node.as<Attention>();
      const auto* convolution = node.as<Convolve>();
      if (convolution != nullptr && convolution->width() > 1) {
        keep_history(node, convolution->width());
        continue;
      }
      if (const auto* rule = node.as<DeltaRule>()) keep_states(node, rule->shape());
      if (attention != nullptr && attention->spec().query_axis == Axis::Tokens)
        keep_keys(node, attention->spec());
      nodes_.push_back(node);
    }
    return std::move(nodes_);
  }

 private:
  Value add_persistent(const ValueType& type) {
    return graph_.persistent.emplace_back(graph_.add_value(type));
  }
  Value add_rows_like(Value fresh, int64_t rows_each) {
    return add_persistent(
        {Axis::Fixed, graph_.type(fresh).cols, graph_.dtype, sequences_ * rows_each});
  }
  void append(Value fresh, Value rows, Value cache, int block) {
    nodes_.push_back({std::make_shared<PlaceRows>(false), {fresh, rows}, {cache}, block});
  }

  // Layers that share their keys share a cache.
  Value cache_of(Value fresh, int block) {
    Value& cache = caches_[fresh.id];
    if (!cache) {
      cache = add_rows_like(fresh, length_);
      append(fresh, inputs_.rows, cache, block);
    }
    return cache;
  }

  void keep_keys(Node& node, AttentionSpec spec) {
    // An encoder's keys are made once, and simply stay where they are.
    const bool grows = spec.key_axis == Axis::Tokens;
    for (const int slot : {Attention::kK, Attention::kV}) {
      if (grows) {
        node.inputs[slot] = cache_of(node.inputs[slot], node.block);
      } else {
        graph_.persistent.push_back(node.inputs[slot]);
      }
    }
    if (grows) {
      spec.key_axis = Axis::Fixed;
      spec.cache_length = length_;
      node.inputs[Attention::kKeyOffsets] = inputs_.offsets;
    }
    spec.shape.cached = true;
    node.inputs[Attention::kKeyCounts] = grows ? inputs_.counts : inputs_.source_counts;
    node.op = std::make_shared<Attention>(spec);
  }

  void keep_history(Node node, int64_t width) {
    HistoryInputs& rows = histories_[width];
    if (!rows.read) rows = add_history_inputs(graph_, static_cast<int32_t>(width));
    const Value fresh = node.inputs[Convolve::kX];
    node.inputs[Convolve::kHistory] = add_rows_like(fresh, width);
    node.inputs[Convolve::kHistoryRows] = rows.read;
    nodes_.push_back(node);
    append(fresh, rows.write, node.inputs[Convolve::kHistory], node.block);
  }

  void keep_states(Node& node, const DeltaShape& shape) {
    node.outputs[DeltaRule::kStates] =
        add_persistent({.axis = Axis::Fixed,
                        .cols = shape.head_state(),
                        .rows_per_item = sequences_ * shape.value_heads,
                        .contiguous = true});
  }

  Graph& graph_;
  int64_t sequences_;
  int64_t length_;
  CacheInputs inputs_;
  std::map<int32_t, Value> caches_;
  std::map<int64_t, HistoryInputs> histories_;
  std::vector<Node> nodes_;
};

}  // namespace

void cache_keys(Graph& graph, int64_t sequences, int64_t length) {
  graph.nodes = Cacher(graph, sequences, length).rewrite();
}

}  // namespace shardtune::ops
