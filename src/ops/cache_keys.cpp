// What a decoding program keeps between runs: keys and values in pages, and for a layer with a
// state, that state and its convolution's last rows in the sequence's slot.

#include <algorithm>

#include "core/error.h"
#include "ops/attention.h"
#include "ops/delta.h"
#include "ops/passes.h"
#include "ops/rows.h"

namespace shardtune::ops {
namespace {

// Calls visit(segment, row) for each new token.
template <typename Visit>
void for_each_token(const TokenStream& tokens, const Visit& visit) {
  for (int32_t segment = 0; segment + 1 < std::ssize(tokens.offsets); ++segment) {
    for (int32_t row = tokens.offsets[segment]; row < tokens.offsets[segment + 1]; ++row)
      visit(segment, row);
  }
}

// The keys of one stream: the decoder's own, or an encoder's.
struct KeyStream {
  TokenStream MicroBatch::*fresh = nullptr;
  CachedKeys Continuation::*cached = nullptr;
  int64_t longest = 0;
  int64_t pages = 0;
  Value rows;  // where each new token goes
  Value offsets;
  Value table;
};

void add_page_inputs(Graph& graph, Axis axis, KeyStream& stream) {
  const int64_t stride = pages_for(stream.longest);
  const auto rows = [stream](const MicroBatch& batch, std::span<int32_t> out) {
    const TokenStream& fresh = batch.*stream.fresh;
    for_each_token(fresh, [&](int32_t segment, int32_t row) {
      const PageTable own{(batch.decoding.segments[segment].*stream.cached).pages.data()};
      out[row] = static_cast<int32_t>(own.row_of(0, fresh.positions[row]));
    });
  };
  const auto offsets = [stream](const MicroBatch& batch, std::span<int32_t> out) {
    const std::vector<Continuation>& segments = batch.decoding.segments;
    for (size_t s = 0; s + 1 < out.size(); ++s)
      out[s + 1] = out[s] + (s < segments.size() ? (segments[s].*stream.cached).count : 0);
  };
  const auto table = [stream, stride](const MicroBatch& batch, std::span<int32_t> out) {
    for (int64_t s = 0; const Continuation& segment : batch.decoding.segments) {
      const std::span<const int32_t> pages = (segment.*stream.cached).pages;
      ST_ASSERT(std::ssize(pages) <= stride);
      std::ranges::copy(pages, out.begin() + (stride * s++));
    }
  };
  stream.rows = graph.add_input(axis, rows, -1);
  stream.offsets = graph.add_input(Axis::Segments, offsets, 0, 1, 1);
  stream.table = graph.add_input(Axis::Segments, table);
  graph.values[stream.table.id].cols = stride;
}

// A convolution's history is a ring of `width` rows in each slot.
struct HistoryInputs {
  Value read;   // see ConvolveArgs::history_rows
  Value write;  // where each new token goes, if it is among the last
};

HistoryInputs add_history_inputs(Graph& graph, int32_t width) {
  const auto read = [width](const MicroBatch& batch, std::span<int32_t> out) {
    for_each_token(batch.tokens, [&](int32_t segment, int32_t row) {
      const int32_t position = batch.tokens.positions[row];
      const int32_t ring = batch.decoding.segments[segment].slot * width;
      for (int32_t d = row - batch.tokens.offsets[segment] + 1; d < width && d <= position; ++d)
        out[row * width + d] = ring + (position - d) % width;
    });
  };
  const auto write = [width](const MicroBatch& batch, std::span<int32_t> out) {
    for_each_token(batch.tokens, [&](int32_t segment, int32_t row) {
      const int32_t ring = batch.decoding.segments[segment].slot * width;
      if (row + width >= batch.tokens.offsets[segment + 1])
        out[row] = ring + batch.tokens.positions[row] % width;
    });
  };
  return {graph.add_input(Axis::Tokens, read, -1, width), graph.add_input(Axis::Tokens, write, -1)};
}

Value add_slot_input(Graph& graph) {
  return graph.add_input(Axis::Segments, [](const MicroBatch& batch, std::span<int32_t> out) {
    std::ranges::transform(batch.decoding.segments, out.begin(), &Continuation::slot);
  });
}

bool has_history(const Node& node) {
  const auto* convolution = node.as<Convolve>();
  return convolution != nullptr && convolution->width() > 1;
}

class Cacher {
 public:
  Cacher(Graph& graph, const DecodeSpec& spec)
      : graph_(graph),
        sequences_(spec.sequences),
        own_{&MicroBatch::tokens, &Continuation::keys, spec.length, spec.pages()},
        source_{&MicroBatch::source, &Continuation::source_keys, spec.source_length,
                spec.sequences * pages_for(spec.source_length)} {}

  std::vector<Node> rewrite() {
    for (Node& node : graph_.nodes) {
      if (has_history(node)) {
        keep_history(node, node.as<Convolve>()->width());
        continue;
      }
      if (node.inputs.empty()) keep_constant(node);
      if (const auto* rule = node.as<DeltaRule>()) keep_states(node, rule->shape());
      const auto* attention = node.as<Attention>();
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
  Value add_rows_like(Value fresh, int64_t rows) {
    return add_persistent({Axis::Fixed, graph_.type(fresh).cols, graph_.dtype, rows});
  }
  void append(Value fresh, Value rows, Value cache, int block) {
    nodes_.push_back({std::make_shared<PlaceRows>(false), {fresh, rows}, {cache}, block});
  }

  // What follows from the weights alone, such as DoRA's norms.
  void keep_constant(Node& node) {
    node.runs_once = true;
    std::ranges::copy(node.outputs, std::back_inserter(graph_.persistent));
  }

  // Layers that share their keys share a cache.
  Value cache_of(Value fresh, const KeyStream& stream, int block) {
    Value& cache = caches_[fresh.id];
    if (!cache) {
      cache = add_rows_like(fresh, stream.pages * kPageRows);
      append(fresh, stream.rows, cache, block);
    }
    return cache;
  }

  void keep_keys(Node& node, AttentionSpec spec) {
    KeyStream& stream = spec.key_axis == Axis::Tokens ? own_ : source_;
    if (!stream.table) add_page_inputs(graph_, spec.key_axis, stream);
    for (const int slot : {Attention::kK, Attention::kV})
      node.inputs[slot] = cache_of(node.inputs[slot], stream, node.block);
    node.inputs[Attention::kKeyOffsets] = stream.offsets;
    node.inputs[Attention::kPages] = stream.table;
    spec.key_axis = Axis::Fixed;
    spec.cache_length = stream.longest;
    spec.shape.cached = true;
    node.op = std::make_shared<Attention>(spec);
  }

  void keep_history(Node node, int64_t width) {
    HistoryInputs& rows = histories_[width];
    if (!rows.read) rows = add_history_inputs(graph_, static_cast<int32_t>(width));
    const Value fresh = node.inputs[Convolve::kX];
    node.inputs[Convolve::kHistory] = add_rows_like(fresh, sequences_ * width);
    node.inputs[Convolve::kHistoryRows] = rows.read;
    nodes_.push_back(node);
    append(fresh, rows.write, node.inputs[Convolve::kHistory], node.block);
  }

  void keep_states(Node& node, const DeltaShape& shape) {
    if (!slots_) slots_ = add_slot_input(graph_);
    node.inputs[DeltaRule::kSlots] = slots_;
    node.outputs[DeltaRule::kStates] =
        add_persistent({.axis = Axis::Fixed,
                        .cols = shape.head_state(),
                        .rows_per_item = sequences_ * shape.value_heads,
                        .contiguous = true});
  }

  Graph& graph_;
  int64_t sequences_;
  KeyStream own_;
  KeyStream source_;
  Value slots_;
  std::map<int32_t, Value> caches_;
  std::map<int64_t, HistoryInputs> histories_;
  std::vector<Node> nodes_;
};

}  // namespace

bool keeps_states(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return has_history(node) || node.as<DeltaRule>() != nullptr;
  });
}

void cache_keys(Graph& graph, const DecodeSpec& spec) {
  graph.nodes = Cacher(graph, spec).rewrite();
  // A decoding batch has nothing to fill the loss's inputs from.
  const std::vector<std::vector<int>> readers = graph.readers();
  std::erase_if(graph.inputs, [&](const Input& input) { return readers[input.value.id].empty(); });
}

}  // namespace shardtune::ops
