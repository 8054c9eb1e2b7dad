#include "graph/program.h"

#include <algorithm>

#include "backend/carver.h"
#include "core/error.h"
#include "graph/buffers.h"

namespace shardtune {
namespace {

struct Request {
  int64_t bytes = 0;
  int first_use = 0;
  int last_use = 0;
  int64_t offset = 0;
  Extent* granted = nullptr;
};

// The requests that have an offset. Most live for a few nodes, so they are also listed by windows
// of the graph, which overlap by half: a short request need only look at the window that holds it.
class Placed {
 public:
  explicit Placed(size_t node_count) : by_window_(node_count / kWindowStep + 1) {}

  // By offset, and including all that live at the same time as `request`.
  const std::vector<const Request*>& around(const Request& request) const {
    return request.last_use - request.first_use < kWindowStep
               ? by_window_[request.first_use / kWindowStep]
               : all_;
  }

  void add(const Request& request) {
    const auto insert = [&](std::vector<const Request*>& list) {
      list.insert(std::ranges::upper_bound(list, request.offset, {}, &Request::offset), &request);
    };
    insert(all_);
    for (int window = std::max(0, request.first_use / kWindowStep - 1);
         window <= request.last_use / kWindowStep; ++window)
      insert(by_window_[window]);
  }

 private:
  static constexpr int kWindowStep = 128;
  std::vector<const Request*> all_;
  std::vector<std::vector<const Request*>> by_window_;
};

// Largest first, each at the lowest offset that is free for its whole life. Returns the end.
int64_t pack(std::vector<Request> requests, int64_t start, size_t node_count) {
  std::ranges::stable_sort(requests, std::greater{}, &Request::bytes);
  Placed placed(node_count);
  int64_t end = start;
  for (Request& request : requests) {
    request.offset = start;
    for (const Request* other : placed.around(request)) {
      if (other->first_use > request.last_use || other->last_use < request.first_use) continue;
      if (other->offset >= request.offset + request.bytes) break;
      request.offset = std::max(request.offset, other->offset + other->bytes);
    }
    placed.add(request);
    *request.granted = {request.offset, request.bytes};
    end = std::max(end, request.offset + request.bytes);
  }
  return end;
}

int64_t peak_of(const std::vector<Request>& requests, size_t node_count) {
  std::vector<int64_t> change(node_count + 2);
  for (const Request& request : requests) {
    change[request.first_use] += request.bytes;
    change[request.last_use + 1] -= request.bytes;
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const int64_t step : change) peak = std::max(peak, live += step);
  return peak;
}

bool overlap(const Extent& a, const Extent& b) {
  return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

// Whether node `index` touches a value's memory, or only whether it writes to it.
bool touches(const Program& program, size_t index, Value value, bool writes_only) {
  const Graph& graph = program.graph;
  const Extent& extent = program.placements[value.id].buffer;
  const Space space = graph.type(value).space;
  const auto hits = [&](Value other) {
    return other && graph.type(other).space == space && !graph.type(other).is_lasting &&
           overlap(program.placements[other.id].buffer, extent);
  };
  const Node& node = graph.nodes[index];
  if (space == Space::Device && overlap(program.workspaces[index], extent)) return true;
  if (std::ranges::any_of(node.outputs, hits)) return true;
  return !writes_only && (hits(node.unit) || std::ranges::any_of(node.inputs, hits));
}

// Whether a node adds to any gradient in the range, or to the loss sum if that lies there.
bool adds_to(const Node& node, const ParameterLayout& parameters, const GradientRange& range) {
  if (node.op->is_loss() && range.holds(parameters.loss_offset())) return true;
  return std::ranges::any_of(node.op->trains(), [&](WeightId id) {
    const auto slot = std::ranges::find(parameters.slots, id, &ParameterLayout::Slot::weight);
    return slot != parameters.slots.end() && range.holds(slot->offset);
  });
}

}  // namespace

Program assign_offsets(Graph graph, const Sizing& sizing) {
  const Buffers shared = share_buffers(graph);
  Program program{.sizing = sizing};
  program.workspaces.resize(graph.nodes.size());
  std::vector<Extent> extents(shared.buffers.size());
  std::vector<Request> on_device;
  std::vector<Request> on_host;
  std::vector<Request> activations;

  for (size_t index = 0; index < extents.size(); ++index) {
    const Buffer& buffer = shared.buffers[index];
    const int64_t elements = buffer.type.rows(sizing.limits) * buffer.stride();
    const int64_t bytes = round_up(elements * size_of(buffer.type.dtype), kBufferAlignment);
    const Request request{bytes, buffer.first_use, buffer.last_use, 0, &extents[index]};
    if (buffer.is_input) {
      extents[index] = {program.input_bytes, bytes};
      program.input_bytes += bytes;
    } else if (buffer.type.is_lasting) {
      extents[index] = {program.lasting_bytes, bytes};
      program.lasting_bytes += bytes;
    } else if (buffer.type.space == Space::Host) {
      on_host.push_back(request);
    } else {
      on_device.push_back(request);
      if (buffer.type.axis != Axis::Fixed) activations.push_back(request);
    }
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (const int64_t bytes = node.op->workspace_bytes(graph, node, sizing); bytes > 0) {
      on_device.push_back(
          {round_up(bytes, kBufferAlignment), index, index, 0, &program.workspaces[index]});
    }
  }
  program.activation_bytes = peak_of(activations, graph.nodes.size());
  program.device_bytes = pack(std::move(on_device), program.input_bytes, graph.nodes.size());
  program.host_bytes = pack(std::move(on_host), 0, graph.nodes.size());

  for (const BufferSlice& slice : shared.of_value) {
    Placement& placement = program.placements.emplace_back();
    if (slice.buffer < 0) continue;
    placement = {extents[slice.buffer], slice.first_col, shared.buffers[slice.buffer].stride()};
  }
  program.graph = std::move(graph);
  return program;
}

void check_side_work(const Program& program) {
  const std::vector<Node>& nodes = program.graph.nodes;
  const ParameterLayout parameters = lay_out_parameters(program.graph.weights);
  for (size_t start = 0; start < nodes.size(); ++start) {
    const Node& side = nodes[start];
    if (side.op->lane() == Lane::Compute) continue;
    const GradientRange reduced = side.op->reduces();
    size_t index = start + 1;
    for (; index < nodes.size() && nodes[index].ticket != side.ticket; ++index) {
      for (const Value input : side.inputs) ST_ASSERT(!touches(program, index, input, true));
      for (const Value output : side.outputs) ST_ASSERT(!touches(program, index, output, false));
      ST_ASSERT(reduced.count == 0 || !adds_to(nodes[index], parameters, reduced));
    }
    ST_ASSERT(index < nodes.size());
  }
}

}  // namespace shardtune
