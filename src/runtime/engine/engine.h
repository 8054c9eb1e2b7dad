#pragma once
// Runs a plan on one rank. It owns the weights, the parameters with their gradients, and the arena.
// Every rank must make the same sequence of calls.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "graph/batch.h"
#include "graph/results.h"
#include "plan/plan.h"
#include "runtime/engine/links.h"

namespace shardtune {

class WeightStore;

struct EngineOptions {
  const WeightStore* store = nullptr;  // null for random base weights
  uint64_t seed = 0;
  float initializer_range = 0.02F;  // the deviation of random weights and of a new head
  // Called as loading moves on, with the share that is done.
  std::function<void(double)> on_progress;
};

// The results of a run that may still be under way. It must not outlive its engine.
class PendingResults {
 public:
  // Whether the program has none.
  bool empty() const { return pieces_.empty(); }
  // Waits for the run.
  Results get() const;

 private:
  friend class Engine;
  struct Mailbox;
  struct Piece {
    std::string name;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  std::shared_ptr<Mailbox> mailbox_;
  std::vector<Piece> pieces_;
};

struct EngineCounters {
  int64_t gathers = 0;  // of one unit each
  int64_t captured_graphs = 0;
  int64_t stand_in_bytes = 0;  // of weights that a simulated rank holds in place of the others
};

class Engine {
 public:
  // Checks the stored tensors against the model, then allocates and loads.
  Engine(Backend& backend, Links links, Plan plan, const EngineOptions& options);
  ~Engine();

  const Plan& plan() const;
  const std::vector<Weight>& weights() const;

  // Replaces the values of a trainable weight, or of the reference model's copy of one.
  void assign(WeightId id, std::span<const float> values);

  // Queues one of the plan's programs; the host does not wait. A team's members give the same
  // batch, and each gets all of its results.
  PendingResults run(std::string_view program, const MicroBatch& batch);
  // The same in step with the other ranks: `sizes` holds every rank's batch of this round. A
  // program that trains adds to gradients() and loss_sum(), and a step's last one sums both over
  // the ranks.
  PendingResults accumulate(std::string_view program, const MicroBatch& batch, const Bucket& sizes,
                            bool last_of_step);
  // Runs a program without a CUDA graph, timing each op. Returns seconds by kernel class.
  std::map<std::string, double> profile(std::string_view program, const MicroBatch& batch);

  // Device memory, laid out by plan().parameters. Gradients start as zeros.
  float* parameters();
  float* gradients();
  float* loss_sum();
  StepState* step_state();
  // The arena, free for other use between passes. Holds at least kPrepareUpdateWorkspaceBytes.
  Workspace scratch();

  // The ranks that sharded units, and any split state of the optimizer, are cut among.
  Communicator& shard_group();
  // Gives all of them the parameters from `offset` on, of which each has updated one part. It may
  // overwrite the gradients.
  void gather_parameters(int64_t offset, int64_t part_count);

  EngineCounters counters() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
