#pragma once
// Runs the passes for one choice of sharding and recompute, and counts the memory.

#include "graph/graph.h"
#include "plan/plan.h"

namespace shardtune {

struct Choice {
  Sharding sharding = Sharding::None;
  int resident_units = 0;
  // A step on the ladder of savings, the cheapest in time first. With B blocks, the first B steps
  // each trim a block, the next B recompute one, and the last B offload one's input. Early blocks
  // go first, since they hold their activations longest.
  int thrift = 0;
  // The last block's backward pass comes at once, so recomputing it may save next to nothing.
  bool spares_last_block = false;
  bool splits_optimizer = false;
  bool optimizer_on_host = false;
  // In training: how many blocks stay unpacked, and whether recompute hands its matrices on.
  int unpacked_blocks = 0;
  bool unpacks_once_in_recompute = false;
};

class Compiler {
 public:
  // Runs the passes that no choice affects. Refuses a model that the target cannot run.
  Compiler(std::shared_ptr<const Graph> model, const PlanRequest& request);

  Plan compile(const Choice& choice) const;
  // Whether the weights and the optimizer leave any room. Much quicker than compile().
  bool leaves_room(const Choice& choice) const;

 private:
  Plan count_fixed_memory(const Choice& choice, Programs& programs) const;

  Plan blank_;
  std::vector<Graph> graphs_;  // one for each program
};

}  // namespace shardtune
