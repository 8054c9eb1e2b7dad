#include "parallel/insert_collectives.h"

#include <algorithm>

#include "core/error.h"
#include "graph/side_work.h"
#include "ops/team.h"

namespace shardtune {
namespace {

// Enough to fill a link, and little enough that the last bucket, which nothing hides, is short.
constexpr int64_t kBucketElements = 4 * kMiB;

class Gather final : public Op {
 public:
  explicit Gather(int unit) : unit_(unit) {}
  std::string_view name() const override { return "gather"; }
  Lane lane() const override { return Lane::Collective; }
  void run(Context& context) const override { context.gather_unit(unit_, context.output(0).data); }

 private:
  int unit_;
};

class Reduce final : public Op {
 public:
  explicit Reduce(GradientRange range) : range_(range) {}
  std::string_view name() const override { return "reduce"; }
  Lane lane() const override { return Lane::Collective; }
  GradientRange reduces() const override { return range_; }
  bool only_in_last_micro_batch() const override { return true; }
  void run(Context& context) const override {
    context.reduce_gradients(range_.offset, range_.count);
  }

 private:
  GradientRange range_;
};

// Where among these nodes a gather hides best. A team's messages would wait for it, so that is
// before the run without one that has the most weights to multiply by.
int start_of_gather(const Graph& graph, int begin, int end) {
  int best = begin;
  int64_t most = 0;
  int start = begin;
  int64_t work = 0;
  for (int index = begin; index < end; ++index) {
    const Node& node = graph.nodes[index];
    if (ops::talks_to_team(node)) {
      start = index + 1;
      work = 0;
    }
    for (const WeightId id : node.op->weights())
      work += id == kNoWeight ? 0 : node.op->products(node) * graph.weights[id].elements();
    if (work > most) {
      most = work;
      best = start;
    }
  }
  return best;
}

}  // namespace

int unit_read_by(const Node& node, const ShardLayout& layout) {
  int found = 0;
  for (const WeightId id : node.op->weights()) {
    if (id == kNoWeight || layout.unit_of[id] <= 0) continue;
    ST_ASSERT(found == 0 || found == layout.unit_of[id]);
    found = layout.unit_of[id];
  }
  return found;
}

void insert_gathers(Graph& graph, const ShardLayout& layout, int world_size) {
  std::vector<SideWork> work;
  int current = 0;
  int current_since = 0;
  Value gathered;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    const int unit = unit_read_by(node, layout);
    if (unit == 0) continue;
    if (unit != current) {
      gathered = {};
      if (layout.units[unit].sharded) {
        gathered = graph.add_value({.axis = Axis::Fixed,
                                    .cols = layout.units[unit].gathered_bytes(world_size),
                                    .dtype = DType::U8,
                                    .contiguous = true});
        work.push_back({{std::make_shared<Gather>(unit), {}, {gathered}, node.block, node.phase},
                        start_of_gather(graph, current_since, index),
                        index});
      }
      current = unit;
      current_since = index;
    }
    node.unit = gathered;
  }
  insert_side_work(graph, std::move(work));
}

void insert_reductions(Graph& graph, const ParameterLayout& parameters) {
  const int end_of_graph = static_cast<int>(graph.nodes.size());
  std::vector<int> final_after(graph.weights.size());
  int ready_after = 0;
  for (int index = 0; index < end_of_graph; ++index) {
    const Op& op = *graph.nodes[index].op;
    if (op.is_loss()) ready_after = index;
    for (const WeightId id : op.trains()) {
      if (id != kNoWeight) final_after[id] = index;
    }
  }

  // The backward pass finishes the buffer from its end, where the loss sum lies too.
  std::vector<SideWork> work;
  int64_t end = parameters.loss_offset() + 1;
  for (auto slot = parameters.slots.rbegin(); slot != parameters.slots.rend(); ++slot) {
    ready_after = std::max(ready_after, final_after[slot->weight]);
    if (slot->offset > 0 && end - slot->offset < kBucketElements) continue;
    work.push_back(
        {{.op = std::make_shared<Reduce>(GradientRange{slot->offset, end - slot->offset}),
          .phase = Phase::Backward},
         ready_after + 1,
         end_of_graph});
    end = slot->offset;
    ready_after = 0;
  }
  insert_side_work(graph, std::move(work));
}

}  // namespace shardtune
