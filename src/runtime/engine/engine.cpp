#include "runtime/engine/engine.h"

#include <algorithm>
#include <deque>
#include <list>

#include "core/error.h"
#include "plan/programs.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/loader.h"
#include "runtime/engine/staging.h"
#include "runtime/engine/stored_weights.h"
#include "runtime/engine/uploader.h"

namespace shardtune {
namespace {

constexpr size_t kMostGraphs = 64;  // Each holds a little device memory.

}  // namespace

// Host memory that a run's results are copied to, in the order of the compute lane.
struct PendingResults::Mailbox {
  int64_t bytes = 0;
  Memory memory;
  std::unique_ptr<Event> filled;
};

Results PendingResults::get() const {
  Results results;
  if (mailbox_) mailbox_->filled->synchronize();
  for (const Piece& piece : pieces_) {
    const std::byte* start = mailbox_->memory.get() + piece.offset;
    results.by_name[piece.name].assign(start, start + piece.bytes);
  }
  return results;
}

struct Engine::State {
  // What a captured graph is good for.
  struct Pass {
    Executor* executor = nullptr;
    Bucket bucket;
    bool reduces = false;
    bool continues = false;

    void run() const { executor->run(bucket, reduces, continues); }
    bool operator==(const Pass&) const = default;
  };
  struct CapturedPass {
    Pass pass;
    std::function<void()> launch;
  };

  State(Backend& backend, Links links, Plan chosen)
      : plan(std::move(chosen)),
        programs(*plan.programs),
        team(links.team ? std::make_unique<TeamLink>(backend, std::move(links.team)) : nullptr),
        weights(backend, std::move(links), plan),
        arena(backend.allocate(programs.arena_bytes, Space::Device)),
        host_arena(backend.allocate(programs.host_arena_bytes, Space::Host)),
        step_state(backend.allocate(sizeof(StepState), Space::Device)),
        resources{backend,
                  weights,
                  arena.get(),
                  host_arena.get(),
                  reinterpret_cast<StepState*>(step_state.get()),
                  team.get()},
        uploader(backend, programs.input_bytes(), kBatchesInFlight) {
    for (const ProgramSpec& spec : plan.request.programs)
      executors.emplace_back(resources, programs.table[executors.size()], spec.trains);
  }

  Executor& executor_of(const ProgramSpec& spec) {
    return executors[&spec - plan.request.programs.data()];
  }

  Bucket bucket_for(const ProgramSpec& spec, const MicroBatch& batch, const Bucket& sizes) {
    const Bucket limits = plan.request.limits_of(spec);
    const Bucket own = sizes_of(batch);
    ST_ASSERT(sizes.holds(own) && limits.holds(sizes));
    const int members = executor_of(spec).program().graph.team_size;
    if (plan.request.target.kind == DeviceKind::Cpu) return part_of(pad_for_cpu(own), members);
    if (spec.decoding && is_decoding_step(sizes)) return round_decoding_step(sizes, limits);
    return noting_full_segments(part_of(round_to_bucket(sizes, limits), members), own, limits);
  }

  void feed(Executor& executor, const MicroBatch& batch, const Bucket& bucket) {
    const auto send = [&](const MicroBatch& own) {
      uploader.send(arena.get(), executor.program().input_bytes,
                    [&](std::byte* host) { executor.write_inputs(own, bucket, host); });
    };
    if (executor.program().graph.team_size == 1) return send(batch);
    MicroBatch own = batch;
    own.part = {team->member(), bucket.tokens, bucket.count(Axis::OwnLabels)};
    send(own);
  }

  // Keeps the most recently used first.
  const CapturedPass& captured(const Pass& pass) {
    if (const auto found = std::ranges::find(graphs, pass, &CapturedPass::pass);
        found != graphs.end()) {
      graphs.splice(graphs.begin(), graphs, found);
    } else {
      if (graphs.size() == kMostGraphs) graphs.pop_back();
      if (pass.bucket.tokens > 0) pass.executor->prepare(pass.bucket);
      graphs.push_front({pass, resources.backend.capture([pass] { pass.run(); })});
      ++graphs_captured;
    }
    return graphs.front();
  }

  // Pinned memory is slow to get, so a mailbox is used again once nobody waits for it.
  std::shared_ptr<PendingResults::Mailbox> free_mailbox(int64_t bytes) {
    const auto found = std::ranges::find_if(mailboxes, [&](const auto& mailbox) {
      return mailbox.use_count() == 1 && mailbox->bytes >= bytes;
    });
    if (found != mailboxes.end()) return *found;
    Backend& backend = resources.backend;
    return mailboxes.emplace_back(
        new PendingResults::Mailbox{bytes, allocate_staging(backend, bytes), backend.make_event()});
  }

  PendingResults send_results(const Executor& executor, const Bucket& sizes) {
    const Graph& graph = executor.program().graph;
    PendingResults pending;
    if (graph.results.empty()) return pending;
    int64_t room = 0;
    for (const auto& [name, value] : graph.results) {
      const ValueType& type = graph.type(value);
      const int64_t row_bytes = type.cols * size_of(type.dtype);
      pending.pieces_.push_back({name, room, type.rows(sizes) * row_bytes});
      room += type.rows(executor.program().sizing.limits) * row_bytes;
    }
    pending.mailbox_ = free_mailbox(room);
    for (const PendingResults::Piece& piece : pending.pieces_) {
      if (piece.bytes == 0) continue;
      resources.backend.copy(pending.mailbox_->memory.get() + piece.offset,
                             executor.matrix(graph.results.at(piece.name)).data, piece.bytes);
    }
    pending.mailbox_->filled->record();
    return pending;
  }

  Plan plan;
  const Programs& programs;
  std::unique_ptr<TeamLink> team;
  WeightMemory weights;
  Memory arena;
  Memory host_arena;
  Memory step_state;
  Resources resources;
  Uploader uploader;
  std::deque<Executor> executors;  // one for each program
  std::vector<std::shared_ptr<PendingResults::Mailbox>> mailboxes;
  // Last, since NCCL cannot close while a graph holds its collectives.
  std::list<CapturedPass> graphs;
  int64_t graphs_captured = 0;
};

Engine::Engine(Backend& backend, Links links, Plan plan, const EngineOptions& options) {
  if (options.store != nullptr) check_stored_weights(*options.store, plan.model->weights);
  state_ = std::make_unique<State>(backend, std::move(links), std::move(plan));
  // Attention plans are built while the weights load.
  Executor& busiest = state_->executors.front();
  busiest.prepare(busiest.program().sizing.limits);
  const StepState initial;
  backend.copy(step_state(), &initial, sizeof(initial));
  load_weights(backend, weights(), state_->weights, scratch(), options);
  for (Executor& executor : state_->executors) executor.set_up();
}

Engine::~Engine() = default;

const Plan& Engine::plan() const { return state_->plan; }
const std::vector<Weight>& Engine::weights() const { return plan().model->weights; }

void Engine::assign(WeightId id, std::span<const float> values) {
  const Weight& weight = weights()[id];
  ST_ASSERT((weight.trainable || weight.of_reference) && weight.elements() == std::ssize(values));
  Backend& backend = state_->resources.backend;
  backend.copy(const_cast<std::byte*>(state_->weights.weight(id, nullptr).data), values.data(),
               static_cast<int64_t>(values.size_bytes()));
  backend.synchronize();
}

PendingResults Engine::run(std::string_view program, const MicroBatch& batch) {
  return accumulate(program, batch, sizes_of(batch), false);
}

PendingResults Engine::accumulate(std::string_view program, const MicroBatch& batch,
                                  const Bucket& sizes, bool last_of_step) {
  const ProgramSpec& spec = plan().request.program(program);
  Executor& executor = state_->executor_of(spec);
  const State::Pass pass{&executor, state_->bucket_for(spec, batch, sizes),
                         last_of_step && plan().request.world_size > 1, batch.decoding.continues};
  state_->feed(executor, batch, pass.bucket);
  // Prompts come in too many sizes, and each too seldom, to repay a graph.
  if (spec.captured && (!spec.decoding || is_decoding_step(sizes))) {
    state_->captured(pass).launch();
  } else {
    pass.run();
  }
  return state_->send_results(executor, sizes_of(batch));
}

std::map<std::string, double> Engine::profile(std::string_view program, const MicroBatch& batch) {
  const ProgramSpec& spec = plan().request.program(program);
  Executor& executor = state_->executor_of(spec);
  const Bucket bucket = state_->bucket_for(spec, batch, sizes_of(batch));
  state_->feed(executor, batch, bucket);
  return executor.run_timed(bucket, batch.decoding.continues);
}

float* Engine::parameters() { return state_->weights.parameters(); }
float* Engine::gradients() { return state_->weights.gradients(); }
float* Engine::loss_sum() { return state_->weights.loss_sum(); }
StepState* Engine::step_state() { return reinterpret_cast<StepState*>(state_->step_state.get()); }
Workspace Engine::scratch() { return {state_->arena.get(), state_->programs.arena_bytes}; }
Communicator& Engine::shard_group() { return state_->weights.shard_group(); }
void Engine::gather_parameters(int64_t offset, int64_t part_count) {
  state_->weights.gather_parameters(offset, part_count);
}
EngineCounters Engine::counters() const {
  return {state_->weights.gathers(), state_->graphs_captured, state_->weights.stand_in_bytes()};
}

}  // namespace shardtune
