// Most ops work row by row, and so just see fewer rows. Attention reads keys that are copied out
// to whole sequences. The few ops that run along a sequence work on such copies throughout.

#include <algorithm>

#include "core/error.h"
#include "ops/attention.h"
#include "ops/delta.h"
#include "ops/passes.h"
#include "ops/rows.h"
#include "ops/segment_sum.h"

namespace shardtune::ops {
namespace {

// Tokens that share a row have the same value for it, so any of them may write it.
template <typename T>
Fill<T> for_computed_rows(Fill<T> whole, T padding) {
  if (!whole) return nullptr;
  return [whole, padding](const MicroBatch& batch, std::span<T> out) {
    const std::vector<int32_t>& rows = batch.tokens.computed_rows;
    ST_ASSERT(rows.size() == batch.tokens.ids.size());
    std::vector<T> values(rows.size(), padding);
    whole(batch, values);
    for (size_t token = 0; token < rows.size(); ++token) out[rows[token]] = values[token];
  };
}

void fill_row_of_token(const MicroBatch& batch, std::span<int32_t> out) {
  std::ranges::copy(batch.tokens.computed_rows, out.begin());
}

void fill_token_of_row(const MicroBatch& batch, std::span<int32_t> out) {
  int32_t token = 0;
  for (const int32_t row : batch.tokens.computed_rows) out[row] = token++;
}

void fill_row_of_label(const MicroBatch& batch, std::span<int32_t> out) {
  std::ranges::transform(batch.label_rows, out.begin(),
                         [&](int32_t token) { return batch.tokens.computed_rows[token]; });
}

void fill_computed_offsets(const MicroBatch& batch, std::span<int32_t> out) {
  const std::vector<int32_t>& ends = batch.tokens.offsets;
  for (size_t index = 0; index < out.size(); ++index) {
    const int32_t end = ends[std::min(index, ends.size() - 1)];
    out[index] = end == 0 ? 0 : batch.tokens.computed_rows[end - 1] + 1;
  }
}

bool runs_along_sequences(const Node& node) {
  const auto* convolution = node.as<Convolve>();
  return (convolution != nullptr && convolution->width() > 1) || node.as<DeltaRule>() != nullptr ||
         node.as<SegmentSum>() != nullptr;
}

class Sharer {
 public:
  explicit Sharer(Graph& graph) : graph_(graph) {
    for (Input& input : graph.inputs) {
      if (!is_by_token(input.value)) continue;
      whole_inputs_[input.value.id] = input;
      input.fill_integers = for_computed_rows(input.fill_integers, input.padding);
      input.fill_floats = for_computed_rows(input.fill_floats, 0.0F);
    }
    row_of_token_ = graph.add_input(Axis::WholeTokens, fill_row_of_token, -1);
    token_of_row_ = graph.add_input(Axis::Tokens, fill_token_of_row, -1);
    row_of_label_ = graph.add_input(Axis::Labels, fill_row_of_label, -1);
    computed_offsets_ = graph.add_input(Axis::Segments, fill_computed_offsets, 0, 1, 1);
  }

  std::vector<Node> rewrite() {
    for (Node node : graph_.nodes) {
      if (runs_along_sequences(node)) {
        run_on_whole_sequences(node);
        continue;
      }
      if (const auto* attention = node.as<Attention>()) {
        read_whole_keys(node, attention->spec());
      } else if (node.as<PickRows>() != nullptr) {
        ST_ASSERT(graph_.type(node.outputs[0]).axis == Axis::Labels);
        node.op = repeating_;
        node.inputs[PickRows::kIndices] = row_of_label_;
      }
      nodes_.push_back(node);
    }
    return std::move(nodes_);
  }

 private:
  bool is_by_token(Value value) const { return value && graph_.type(value).axis == Axis::Tokens; }

  Value add_whole_like(Value value) {
    ValueType type = graph_.type(value);
    type.axis = Axis::WholeTokens;
    return graph_.add_value(type);
  }

  Value whole(Value value, int block) {
    Value& copy = copies_[value.id];
    if (copy) return copy;
    copy = add_whole_like(value);
    if (const auto input = whole_inputs_.find(value.id); input != whole_inputs_.end()) {
      graph_.inputs.emplace_back(input->second).value = copy;
    } else {
      nodes_.push_back({repeating_, {value, row_of_token_}, {copy}, block});
    }
    return copy;
  }

  void read_whole_keys(Node& node, AttentionSpec spec) {
    for (const int slot : {Attention::kK, Attention::kV})
      node.inputs[slot] = whole(node.inputs[slot], node.block);
    node.inputs[Attention::kQueryOffsets] = computed_offsets_;
    spec.key_axis = Axis::WholeTokens;
    spec.shape.has_prefix = true;
    node.op = std::make_shared<Attention>(spec);
  }

  void run_on_whole_sequences(Node node) {
    for (Value& input : node.inputs) {
      if (is_by_token(input)) input = whole(input, node.block);
    }
    const Value out = node.outputs[0];
    if (is_by_token(out)) node.outputs[0] = add_whole_like(out);
    nodes_.push_back(node);
    if (is_by_token(out))
      nodes_.push_back(
          {std::make_shared<PickRows>(), {node.outputs[0], token_of_row_}, {out}, node.block});
  }

  Graph& graph_;
  std::shared_ptr<const Op> repeating_ = std::make_shared<PickRows>(PickRows::Indices::MayRepeat);
  Value row_of_token_;
  Value token_of_row_;
  Value row_of_label_;
  Value computed_offsets_;
  std::map<int32_t, Input> whole_inputs_;
  std::map<int32_t, Value> copies_;
  std::vector<Node> nodes_;
};

}  // namespace

void share_prefixes(Graph& graph) {
  ST_ASSERT(graph.sharing);
  graph.nodes = Sharer(graph).rewrite();
}

}  // namespace shardtune::ops
