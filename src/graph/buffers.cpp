#include "graph/buffers.h"

#include <algorithm>
#include <utility>

#include "backend/carver.h"
#include "core/error.h"

namespace shardtune {
namespace {

class Sharer {
 public:
  explicit Sharer(const Graph& graph)
      : graph_(graph),
        written_at_(graph.producers()),
        last_read_(written_at_),
        slices_(graph.values.size()),
        pinned_(graph.values.size()) {
    const auto readers = graph.readers();
    for (size_t id = 0; id < readers.size(); ++id) {
      if (!readers[id].empty()) last_read_[id] = readers[id].back();
      pinned_[id] = graph.values[id].own_buffer || graph.values[id].contiguous;
    }
    for (const Input& input : graph.inputs) {
      keep_throughout(input.value);
      place_alone(input.value);
      groups_.back().is_input = true;
    }
    for (const Value value : graph.persistent) keep_throughout(value);
    for (const auto& [name, value] : graph.results)
      last_read_[value.id] = static_cast<int>(graph.nodes.size());
  }

  Buffers run() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      switch (node.op->aliasing()) {
        case Aliasing::None:
          place_outputs(node, index);
          break;
        case Aliasing::Split:
          place_split(node);
          break;
        case Aliasing::Concat:
          place_concat(node);
          break;
      }
    }
    return finish();
  }

 private:
  struct Group {
    ValueType type;
    std::vector<Value> members;
    bool is_input = false;
  };

  int64_t width(Value value) const { return graph_.type(value).cols; }
  Group& group_of(Value value) { return groups_[slices_[value.id].buffer]; }

  void keep_throughout(Value value) {
    written_at_[value.id] = 0;
    last_read_[value.id] = static_cast<int>(graph_.nodes.size());
    pinned_[value.id] = true;
  }

  void place(Value value, BufferSlice slice) {
    slices_[value.id] = slice;
    groups_[slice.buffer].members.push_back(value);
  }

  void place_alone(Value value) {
    groups_.push_back({graph_.type(value)});
    place(value, {static_cast<int>(groups_.size()) - 1, 0});
  }

  // Spare columns exist only past a buffer's right edge.
  bool fits_at(Value value, BufferSlice slice) const {
    return graph_.type(value).spare_cols == 0 ||
           slice.first_col + width(value) == groups_[slice.buffer].type.cols;
  }

  bool can_overwrite(const Node& node, int index, Value input, Value output) {
    if (!input || pinned_[input.id] || pinned_[output.id]) return false;
    if (graph_.like(input) != graph_.like(output) ||
        graph_.type(input).dtype != graph_.type(output).dtype)
      return false;
    const BufferSlice slice = slices_[input.id];
    const auto is_in_the_way = [&](Value other) {
      const int64_t first = slices_[other.id].first_col;
      if (first >= slice.first_col + width(input) || first + width(other) <= slice.first_col)
        return false;
      if (other == input)
        return last_read_[other.id] > index || std::ranges::count(node.inputs, input) > 1;
      return last_read_[other.id] >= index;
    };
    return fits_at(output, slice) && std::ranges::none_of(group_of(input).members, is_in_the_way);
  }

  void place_outputs(const Node& node, int index) {
    for (int slot = 0; slot < std::ssize(node.outputs); ++slot) {
      const Value output = node.outputs[slot];
      if (!output) continue;
      const std::vector<int> choices = node.op->may_overwrite(slot);
      const auto chosen = std::ranges::find_if(choices, [&](int choice) {
        return can_overwrite(node, index, node.inputs[choice], output);
      });
      if (chosen == choices.end()) {
        place_alone(output);
      } else {
        place(output, slices_[node.inputs[*chosen].id]);
      }
    }
  }

  void place_split(const Node& node) {
    BufferSlice slice = slices_[node.inputs[0].id];
    for (const Value output : node.outputs) {
      ST_ASSERT(fits_at(output, slice));
      place(output, slice);
      slice.first_col += width(output);
    }
  }

  bool lie_side_by_side(const std::vector<Value>& values) const {
    BufferSlice next = slices_[values[0].id];
    for (const Value value : values) {
      const BufferSlice slice = slices_[value.id];
      if (slice.buffer != next.buffer || slice.first_col != next.first_col) return false;
      next.first_col += width(value);
    }
    return true;
  }

  // Whether a value's whole buffer can become a column range of another.
  bool can_move(Value value) {
    const Group& group = group_of(value);
    return group.type.cols == width(value) &&
           std::ranges::none_of(group.members, [&](Value member) {
             return pinned_[member.id] || graph_.type(member).spare_cols > 0;
           });
  }

  // An input that cannot be moved stays where it is, and the op copies it.
  void place_concat(const Node& node) {
    const Value output = node.outputs[0];
    if (const BufferSlice first = slices_[node.inputs[0].id];
        lie_side_by_side(node.inputs) && fits_at(output, first)) {
      return place(output, first);
    }
    place_alone(output);
    BufferSlice next = slices_[output.id];
    for (const Value input : node.inputs) {
      if (can_move(input)) {
        for (const Value member : std::exchange(group_of(input).members, {})) {
          place(member, {next.buffer, next.first_col + slices_[member.id].first_col});
        }
      }
      next.first_col += width(input);
    }
  }

  Buffers finish() const {
    Buffers result{.of_value = slices_};
    for (const Group& group : groups_) {
      if (group.members.empty()) continue;
      Buffer buffer{group.type, static_cast<int>(graph_.nodes.size()), 0, group.is_input};
      for (const Value member : group.members) {
        buffer.first_use = std::min(buffer.first_use, written_at_[member.id]);
        buffer.last_use = std::max(buffer.last_use, last_read_[member.id]);
        buffer.type.spare_cols = std::max(buffer.type.spare_cols, graph_.type(member).spare_cols);
        result.of_value[member.id].buffer = static_cast<int>(result.buffers.size());
      }
      result.buffers.push_back(buffer);
    }
    return result;
  }

  const Graph& graph_;
  std::vector<int> written_at_;
  std::vector<int> last_read_;
  std::vector<BufferSlice> slices_;
  std::vector<bool> pinned_;
  std::vector<Group> groups_;
};

}  // namespace

int64_t Buffer::stride() const {
  ST_ASSERT(!type.contiguous || type.spare_cols == 0);
  if (type.contiguous) return type.cols;
  return aligned_stride(round_up(type.cols, kDenseRowMultiple) + type.spare_cols, type.dtype);
}

Buffers share_buffers(const Graph& graph) { return Sharer(graph).run(); }

}  // namespace shardtune
