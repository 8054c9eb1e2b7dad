#include "runtime/engine/engine.h"

#include <algorithm>
#include <list>

#include "core/error.h"
#include "plan/programs.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/loader.h"
#include "runtime/engine/stored_weights.h"
#include "runtime/engine/uploader.h"

namespace shardtune {
namespace {

constexpr int kBatchesInFlight = 4;
constexpr size_t kMostGraphs = 64;  // Each holds a little device memory.
constexpr int64_t kCpuRowMultiple = 4;

int64_t input_bytes(const Programs& programs) {
  return std::max(programs.evaluate.input_bytes,
                  programs.decode ? programs.decode->input_bytes : 0);
}

}  // namespace

struct Engine::State {
  struct CapturedStep {
    Bucket bucket;
    bool reduces = false;
    std::function<void()> launch;
  };

  State(Backend& backend, const World& world, Plan chosen, const EngineOptions& options)
      : plan(std::move(chosen)),
        programs(*plan.programs),
        captures(options.cuda_graphs),
        weights(backend, world, plan, options.simulated_bytes_per_s),
        arena(backend.allocate(programs.arena_bytes, Space::Device)),
        host_arena(backend.allocate(programs.train ? programs.train->host_bytes : 0, Space::Host)),
        step_state(backend.allocate(sizeof(StepState), Space::Device)),
        machine{backend, weights, arena.get(), host_arena.get(),
                reinterpret_cast<StepState*>(step_state.get())},
        uploader(backend, input_bytes(programs), kBatchesInFlight),
        evaluator(machine, programs.evaluate, false) {
    if (programs.train) trainer.emplace(machine, *programs.train, true);
    if (programs.decode) decoder.emplace(machine, *programs.decode, false);
  }

  // The CPU gains nothing from few buckets, so it pads only enough to fill its vectors.
  Bucket bucket_for(const MicroBatch& batch, const Bucket& sizes) const {
    const Bucket& limits = plan.request.limits;
    Bucket own = sizes_of(batch);
    ST_ASSERT(sizes.holds(own) && limits.holds(sizes));
    if (plan.request.target.kind == DeviceKind::Cuda) return round_to_bucket(sizes, limits);
    if (own.tokens == 0) return {};
    own.labels = std::max<int64_t>(own.labels, 1);
    for (const auto size : {&Bucket::tokens, &Bucket::source_tokens, &Bucket::labels}) {
      own.*size = std::min(round_up(own.*size, kCpuRowMultiple), limits.*size);
    }
    return own;
  }

  void feed(Executor& executor, const MicroBatch& batch, const Bucket& bucket) {
    uploader.send(arena.get(), executor.program().input_bytes,
                  [&](std::byte* host) { executor.write_inputs(batch, bucket, host); });
  }

  // Keeps the most recently used first.
  const CapturedStep& captured(const Bucket& bucket, bool reduces) {
    const auto found = std::ranges::find_if(graphs, [&](const CapturedStep& step) {
      return step.bucket == bucket && step.reduces == reduces;
    });
    if (found != graphs.end()) {
      graphs.splice(graphs.begin(), graphs, found);
    } else {
      if (graphs.size() == kMostGraphs) graphs.pop_back();
      if (bucket.tokens > 0) trainer->prepare(bucket);
      graphs.push_front({bucket, reduces, machine.backend.capture([this, bucket, reduces] {
                           trainer->run(bucket, reduces);
                         })});
      ++graphs_captured;
    }
    return graphs.front();
  }

  Predictions predict(Executor& executor, const MicroBatch& batch) {
    const Bucket bucket = bucket_for(batch, sizes_of(batch));
    feed(executor, batch, bucket);
    executor.run(bucket, false);

    const auto fetch = [&]<typename T>(Value value, std::vector<T>& out) {
      const Matrix result = executor.matrix(value);
      out.resize(batch.label_rows.size() * result.cols);
      if (!out.empty())
        machine.backend.copy(out.data(), result.data, static_cast<int64_t>(out.size() * sizeof(T)));
    };
    const Results& results = executor.program().graph.results;
    Predictions predictions;
    fetch(results.losses, predictions.losses);
    fetch(results.classes, predictions.classes);
    fetch(results.logits, predictions.logits);
    machine.backend.synchronize();
    return predictions;
  }

  Plan plan;
  const Programs& programs;
  bool captures;
  WeightMemory weights;
  Memory arena;
  Memory host_arena;
  Memory step_state;
  Machine machine;
  Uploader uploader;
  Executor evaluator;
  std::optional<Executor> trainer;
  std::optional<Executor> decoder;
  // Last, since NCCL cannot close while a graph holds its collectives.
  std::list<CapturedStep> graphs;
  int64_t graphs_captured = 0;
};

Engine::Engine(Backend& backend, const World& world, Plan plan, const EngineOptions& options) {
  if (options.store != nullptr) check_stored_weights(*options.store, plan.model->weights);
  state_ = std::make_unique<State>(backend, world, std::move(plan), options);
  // Attention plans are built while the weights load.
  (state_->trainer   ? *state_->trainer
   : state_->decoder ? *state_->decoder
                     : state_->evaluator)
      .prepare(state_->plan.request.limits);
  const StepState initial;
  backend.copy(step_state(), &initial, sizeof(initial));
  load_weights(backend, weights(), state_->weights, scratch(), options);
}

Engine::~Engine() = default;

const Plan& Engine::plan() const { return state_->plan; }
const std::vector<Weight>& Engine::weights() const { return plan().model->weights; }

void Engine::accumulate(const MicroBatch& batch, const Bucket& sizes, bool last_of_step) {
  Executor& trainer = state_->trainer.value();
  const Bucket bucket = state_->bucket_for(batch, sizes);
  const bool reduces = last_of_step && plan().request.world_size > 1;
  state_->feed(trainer, batch, bucket);
  if (state_->captures) {
    state_->captured(bucket, reduces).launch();
  } else {
    trainer.run(bucket, reduces);
  }
}

Predictions Engine::evaluate(const MicroBatch& batch) {
  return state_->predict(state_->evaluator, batch);
}

Predictions Engine::decode(const MicroBatch& batch) {
  ST_ASSERT(sizes_of(batch).segments <= plan().request.decoding.value().sequences);
  return state_->predict(state_->decoder.value(), batch);
}

std::map<std::string, double> Engine::profile(const MicroBatch& batch) {
  Executor& trainer = state_->trainer.value();
  const Bucket bucket = state_->bucket_for(batch, sizes_of(batch));
  state_->feed(trainer, batch, bucket);
  return trainer.run_timed(bucket);
}

float* Engine::parameters() { return state_->weights.parameters(); }
float* Engine::gradients() { return state_->weights.gradients(); }
float* Engine::loss_sum() { return state_->weights.loss_sum(); }
StepState* Engine::step_state() { return reinterpret_cast<StepState*>(state_->step_state.get()); }
Workspace Engine::scratch() { return {state_->arena.get(), state_->programs.arena_bytes}; }
EngineCounters Engine::counters() const {
  return {state_->weights.gathers(), state_->graphs_captured};
}

}  // namespace shardtune
