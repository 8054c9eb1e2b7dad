#include "infer/sampler.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "infer/scheduler.h"
#include "objectives/programs.h"

namespace shardtune {
namespace {

// How long ranks that hold their own weights work between meetings.
constexpr std::chrono::milliseconds kTimeApart{250};

// Ranks that gather weights together must also capture and replay their CUDA graphs together.
Bucket sizes_on_all_ranks(const MicroBatch& batch, const World& world) {
  Bucket sizes;
  for (const Bucket& of_rank : world.all_gather(sizes_of(batch))) sizes = widest(sizes, of_rank);
  return sizes;
}

}  // namespace

std::optional<Completions> sample_completions(Engine& engine, const World& world,
                                              const SampleRequest& request) {
  Scheduler scheduler(decode_spec_of(engine.plan()), request);
  const auto run = [&](const MicroBatch& batch, const Bucket& sizes) {
    const Results results = engine.accumulate(programs::kDecode, batch, sizes, false).get();
    const std::span<const int32_t> tokens = results.get<int32_t>(results::kDrawnTokens);
    if (std::ranges::count(tokens, kNoPrediction) > 0)
      fail("the model's output is not finite; in fp16, try dtype: bf16 or fp32");
    if (request.on_pass) request.on_pass(batch);
    scheduler.accept(tokens, results.get<float>(results::kDrawnLogProbs));
  };
  const auto is_interrupted = [&] { return request.interrupted && request.interrupted(); };

  // A rank that has finished goes on with empty batches, if the others need its shard.
  if (engine.plan().sharding != Sharding::None || world.size() == 1) {
    while (!is_interrupted()) {
      const MicroBatch batch = scheduler.next_batch();
      const Bucket sizes = sizes_on_all_ranks(batch, world);
      if (sizes.tokens == 0) return std::move(scheduler.completions());
      run(batch, sizes);
    }
    return std::nullopt;
  }

  while (!is_interrupted()) {
    const auto meeting = std::chrono::steady_clock::now() + kTimeApart;
    while (!scheduler.is_done() && std::chrono::steady_clock::now() < meeting) {
      const MicroBatch batch = scheduler.next_batch();
      run(batch, sizes_of(batch));
    }
    if (world.min(scheduler.is_done() ? 1 : 0) == 1) return std::move(scheduler.completions());
  }
  return std::nullopt;
}

}  // namespace shardtune
