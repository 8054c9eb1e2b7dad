#include <algorithm>

#include "core/error.h"
#include "graph/recompute.h"
#include "graph/side_work.h"

namespace shardtune {
namespace {

class Transfer final : public Op {
 public:
  std::string_view name() const override { return "offload"; }
  Lane lane() const override { return Lane::Transfer; }
  void run(Context& context) const override {
    const Matrix from = context.input(0);
    const Matrix to = context.output(0);
    ST_ASSERT(from.stride == to.stride);
    context.backend().copy(to.data, from.data, from.rows * from.stride * size_of(from.dtype));
  }
};

// The bounds of the run of one block's nodes, in one direction, around a node.
std::pair<int, int> run_around(const std::vector<Node>& nodes, int index) {
  const auto is_alike = [&](int other) {
    return nodes[other].block == nodes[index].block &&
           (nodes[other].phase == Phase::Forward) == (nodes[index].phase == Phase::Forward);
  };
  int begin = index;
  int end = index;
  while (begin > 0 && is_alike(begin - 1)) --begin;
  while (end < std::ssize(nodes) && is_alike(end)) ++end;
  return {begin, end};
}

}  // namespace

void offload(Graph& graph, const std::vector<Keep>& keep) {
  const auto producers = graph.producers();
  const auto readers = graph.readers();
  const auto transfer = std::make_shared<Transfer>();
  std::vector<SideWork> outward;
  std::vector<SideWork> inward;

  for (Value value{0}; value.id < std::ssize(producers); ++value.id) {
    const std::vector<int>& reads = readers[value.id];
    if (producers[value.id] < 0 || reads.empty()) continue;
    const int block = graph.nodes[reads.front()].block;
    if (block == kNoBlock || keep[block] != Keep::InputOnHost) continue;
    if (graph.nodes[producers[value.id]].block == block) continue;
    if (std::ranges::any_of(reads, [&](int read) { return graph.nodes[read].block != block; }))
      continue;
    const auto late = std::ranges::find_if(
        reads, [&](int read) { return graph.nodes[read].phase != Phase::Forward; });
    if (late == reads.begin() || late == reads.end()) continue;

    graph.values[value.id].own_buffer = true;
    ValueType type = graph.type(value);
    const Value restored = graph.add_value(type);
    type.space = Space::Host;
    const Value on_host = graph.add_value(type);
    for (auto read = late; read != reads.end(); ++read) {
      std::ranges::replace(graph.nodes[*read].inputs, value, restored);
    }

    const auto [forward_begin, forward_end] = run_around(graph.nodes, reads.front());
    const int block_ahead = run_around(graph.nodes, run_around(graph.nodes, *late).first - 1).first;
    outward.push_back({{transfer, {value}, {on_host}, block}, forward_begin, forward_end});
    inward.push_back({{transfer, {on_host}, {restored}, block, Phase::Recompute},
                      std::max(block_ahead, forward_end),
                      *late});
  }
  outward.insert(outward.end(), inward.begin(), inward.end());
  insert_side_work(graph, std::move(outward));
}

}  // namespace shardtune
