// Each member of a team takes a run of the batch's rows, wherever its sequences begin, and most ops
// just see fewer rows. Attention and the delta rule need whole sequences but treat each head apart,
// so for them the members trade rows for heads. The head runs on a member's own labels; what
// follows it is a few numbers for each label, and every member repeats that on all of them.

#include <algorithm>

#include "core/error.h"
#include "ops/attention.h"
#include "ops/chunked_head.h"
#include "ops/delta.h"
#include "ops/part_inputs.h"
#include "ops/passes.h"
#include "ops/rows.h"
#include "ops/segment_sum.h"
#include "ops/team.h"

namespace shardtune::ops {
namespace {

using Columns = std::vector<Exchange::Columns>;

Columns columns_of(const HeadSplit& split, int64_t head_dim,
                   const std::function<Exchange::Columns(const HeadSplit::Share&)>& heads_of) {
  Columns columns;
  for (const HeadSplit::Share& share : split.shares) {
    const auto [first, count, at] = heads_of(share);
    columns.push_back({first * head_dim, count * head_dim, at * head_dim});
  }
  return columns;
}

class Splitter {
 public:
  Splitter(Graph& graph, int members) : graph_(graph), members_(members) {
    for (Input& input : graph.inputs) {
      const ValueType& type = graph.type(input.value);
      if (type.axis != Axis::Tokens && type.axis != Axis::Labels) continue;
      whole_inputs_[input.value.id] = input;
      fill_own_rows(input, type);
    }
    for (ValueType& type : graph.values) {
      if (type.axis == Axis::Labels) type.axis = Axis::OwnLabels;
    }
    own_label_rows_ = graph.add_input(Axis::OwnLabels, fill_own_label_rows, -1);
    own_labels_ = graph.add_input(Axis::OwnLabels, fill_own_labels, -1);
    label_slots_ = graph.add_input(Axis::Labels, fill_label_slots, -1);
    own_offsets_ = graph.add_input(Axis::Segments, fill_own_offsets, 0, 1, 1);
  }

  std::vector<Node> rewrite() {
    for (Node node : graph_.nodes) {
      const auto* convolution = node.as<Convolve>();
      const bool sums = node.as<SegmentSum>() != nullptr;
      if (const auto* attention = node.as<Attention>()) {
        attend_by_heads(node, attention->spec());
      } else if (const auto* rule = node.as<DeltaRule>()) {
        run_by_heads(node, *rule);
      } else if (convolution != nullptr && convolution->width() > 1) {
        convolve_in_team(node, *convolution);
      } else if (sums && axis_of(node.inputs[SegmentSum::kIn]) == Axis::Tokens) {
        sum_over_team(node);
      } else if (sums || (node.op->is_loss() && head_of(node) == nullptr)) {
        repeat_on_all_labels(node);
      } else {
        if (node.as<PickRows>() != nullptr) {
          ST_ASSERT(axis_of(node.outputs[0]) == Axis::OwnLabels);
          node.inputs[PickRows::kIndices] = own_label_rows_;
        }
        ST_ASSERT(std::ranges::none_of(node.inputs, [&](Value in) { return needs_all_rows(in); }));
        nodes_.push_back(node);
      }
    }
    for (auto& [name, value] : graph_.results) value = for_all_labels(value);
    return std::move(nodes_);
  }

 private:
  Axis axis_of(Value value) const { return value ? graph_.type(value).axis : Axis::Fixed; }

  // An op that reads all labels, or where segments begin, cannot run on a member's rows as it is.
  bool needs_all_rows(Value input) const {
    const Axis axis = axis_of(input);
    return axis == Axis::Labels || (axis == Axis::Segments && graph_.type(input).extra_rows > 0);
  }

  // An input as it was before the split, or else none.
  Value whole_input(Value value, Axis axis) {
    const auto input = whole_inputs_.find(value.id);
    if (input == whole_inputs_.end()) return {};
    Value& whole = wholes_[value.id];
    if (!whole) {
      whole = add_on(axis, graph_.type(value));
      graph_.inputs.emplace_back(input->second).value = whole;
    }
    return whole;
  }

  Value add_on(Axis axis, ValueType type) {
    type.axis = axis;
    return graph_.add_value(type);
  }

  Value add_tall(int64_t cols) {
    return add_on(Axis::WholeTokens, {.cols = cols, .dtype = graph_.dtype, .contiguous = true});
  }

  void to_all_rows(Node& node, int slot, const Columns& columns) {
    const Value tall = add_tall(columns.front().count);
    nodes_.push_back({std::make_shared<Exchange>(Exchange::To::AllRows, columns),
                      {node.inputs[slot]},
                      {tall},
                      node.block});
    node.inputs[slot] = tall;
  }

  void take_heads(Node& node, int slot, const HeadSplit& split, int64_t head_dim) {
    to_all_rows(node, slot, columns_of(split, head_dim, [&](const HeadSplit::Share& share) {
                  return Exchange::Columns{share.first_head, split.heads};
                }));
  }

  void take_key_heads(Node& node, int slot, const HeadSplit& split, int64_t head_dim) {
    to_all_rows(node, slot, columns_of(split, head_dim, [&](const HeadSplit::Share& share) {
                  return Exchange::Columns{share.first_key_head, split.key_heads};
                }));
  }

  // Adds the node, and then hands its first output back by rows.
  void emit_by_heads(Node node, const HeadSplit& split, int64_t head_dim) {
    const Value out = std::exchange(node.outputs[0], add_tall(split.heads * head_dim));
    const Columns owned = columns_of(split, head_dim, [](const HeadSplit::Share& share) {
      return Exchange::Columns{share.first_owned, share.owned,
                               share.first_owned - share.first_head};
    });
    nodes_.push_back(node);
    nodes_.push_back({std::make_shared<Exchange>(Exchange::To::AllColumns, owned),
                      {node.outputs[0]},
                      {out},
                      node.block});
  }

  void attend_by_heads(Node node, AttentionSpec spec) {
    AttentionShape& shape = spec.shape;
    ST_ASSERT(spec.bias == kNoWeight);
    spec.split = split_heads(shape.heads, shape.kv_heads, members_);
    shape.heads = spec.split.heads;
    shape.kv_heads = spec.split.key_heads;
    spec.query_axis = spec.key_axis = Axis::WholeTokens;
    take_heads(node, Attention::kQ, spec.split, shape.head_dim);
    for (const int slot : {Attention::kK, Attention::kV})
      take_key_heads(node, slot, spec.split, shape.head_dim);
    node.op = std::make_shared<Attention>(spec);
    node.outputs[1] = add_on(Axis::WholeTokens, {.cols = shape.heads, .contiguous = true});
    emit_by_heads(node, spec.split, shape.head_dim);
  }

  void run_by_heads(Node node, const DeltaRule& rule) {
    const DeltaShape& shape = rule.shape();
    const HeadSplit split = split_heads(shape.value_heads, shape.key_heads, members_);
    for (const int slot : {DeltaRule::kQ, DeltaRule::kK})
      take_key_heads(node, slot, split, shape.key_dim);
    take_heads(node, DeltaRule::kV, split, shape.value_dim);
    for (const int slot : {DeltaRule::kA, DeltaRule::kB}) take_heads(node, slot, split, 1);
    Value& positions = node.inputs[DeltaRule::kPositions];
    positions = whole_input(positions, Axis::WholeTokens);
    node.op = std::make_shared<DeltaRule>(rule.on(split));
    emit_by_heads(node, split, shape.value_dim);
  }

  void convolve_in_team(Node node, const Convolve& convolution) {
    const int64_t reach = convolution.width() - 1;
    if (reach > kPartRowMultiple) {
      refuse("sequence_split: it takes convolutions of up to {} taps, and this model's have {}",
             kPartRowMultiple + 1, convolution.width());
    }
    if (!own_positions_) own_positions_ = graph_.add_input(Axis::Tokens, fill_own_positions);
    node.inputs = {node.inputs[Convolve::kX], own_positions_,
                   graph_.add_input(Axis::Fixed, seams_for(reach), 0, 2 * reach * members_)};
    node.op = std::make_shared<ConvolveInTeam>(convolution.taps(), convolution.width());
    nodes_.push_back(node);
  }

  void sum_over_team(Node node) {
    const Value sums = node.outputs[0];
    node.inputs[SegmentSum::kOffsets] = own_offsets_;
    node.outputs[0] = add_on(Axis::Segments, graph_.type(sums));
    nodes_.push_back(node);
    nodes_.push_back({std::make_shared<SumOverTeam>(), node.outputs, {sums}, node.block});
  }

  Value for_all_labels(Value value) {
    if (axis_of(value) != Axis::OwnLabels) return value;
    if (const Value input = whole_input(value, Axis::Labels)) return input;
    Value& all = wholes_[value.id];
    if (!all) {
      all = add_on(Axis::Labels, graph_.type(value));
      nodes_.push_back(
          {std::make_shared<GatherLabels>(), {value, label_slots_, own_labels_}, {all}});
    }
    return all;
  }

  void repeat_on_all_labels(Node node) {
    for (Value& input : node.inputs) input = for_all_labels(input);
    for (const Value output : node.outputs) {
      if (axis_of(output) == Axis::OwnLabels) graph_.values[output.id].axis = Axis::Labels;
    }
    node.is_repeated = true;
    nodes_.push_back(node);
  }

  Graph& graph_;
  int members_;
  Value own_label_rows_;
  Value own_labels_;
  Value label_slots_;
  Value own_offsets_;
  Value own_positions_;
  std::map<int32_t, Input> whole_inputs_;
  std::map<int32_t, Value> wholes_;
  std::vector<Node> nodes_;
};

}  // namespace

void split_sequences(Graph& graph, int members) {
  if (!is_decoder(graph)) {
    refuse(
        "sequence_split: it is for decoders, and this model has an encoder; set sequence_split: 1");
  }
  graph.team_size = members;
  graph.nodes = Splitter(graph, members).rewrite();
}

}  // namespace shardtune::ops
