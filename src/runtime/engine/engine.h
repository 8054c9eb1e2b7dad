#pragma once
// Runs a plan on one rank. It owns the weights, the parameters with their gradients, and the arena.
// Every rank must make the same sequence of calls.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "graph/batch.h"
#include "parallel/world.h"
#include "plan/plan.h"

namespace shardtune {

class WeightStore;

struct EngineOptions {
  const WeightStore* store = nullptr;  // null for random base weights
  uint64_t seed = 0;
  float initializer_range = 0.02F;  // the deviation of random weights and of a new head
  bool cuda_graphs = true;
  // If set, this one process plays rank 0 of the plan's world over a link this fast.
  double simulated_bytes_per_s = 0;
  // Called as loading moves on, with the share that is done.
  std::function<void(double)> on_progress;
};

// One entry for each of MicroBatch::label_rows.
struct Predictions {
  std::vector<float> losses;
  std::vector<int32_t> classes;
  std::vector<float> logits;  // [labelled rows, classes], from a classifier's head alone
};

struct EngineCounters {
  int64_t gathers = 0;  // of one unit each
  int64_t captured_graphs = 0;
};

class Engine {
 public:
  // Checks the stored tensors against the model, then allocates and loads. Adapters start as
  // PEFT's do: A uniform, from the seed and its name, and B zero.
  Engine(Backend& backend, const World& world, Plan plan, const EngineOptions& options);
  ~Engine();

  const Plan& plan() const;
  const std::vector<Weight>& weights() const;

  // Queues a forward and a backward pass, which add to gradients() and loss_sum(); the host does
  // not wait. `sizes` holds every rank's batch of this round. The last micro-batch of a step also
  // sums both over the ranks.
  void accumulate(const MicroBatch& batch, const Bucket& sizes, bool last_of_step);

  // Forward only, without dropout. Both wait for the result. See MicroBatch for decoding.
  Predictions evaluate(const MicroBatch& batch);
  Predictions decode(const MicroBatch& batch);

  // accumulate() without a graph, timing each op. Returns seconds by kernel class.
  std::map<std::string, double> profile(const MicroBatch& batch);

  // Device memory, laid out by plan().parameters. Gradients start as zeros.
  float* parameters();
  float* gradients();
  float* loss_sum();
  StepState* step_state();
  // The arena, free for other use between passes. Holds at least kPrepareUpdateWorkspaceBytes.
  Workspace scratch();

  EngineCounters counters() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
