#include "setup/pace.h"

#include <algorithm>

#include "core/math.h"
#include "objectives/sampled/sampled_objective.h"

namespace shardtune {
namespace {

// A round's bucket, with the lengths that its tokens' sequences have on average.
Bucket as_it_runs(const Round& round, const Examples& examples, const Bucket& limits) {
  Bucket all;
  Bucket weighted;
  for (const Share& share : round.shares) {
    for (const int64_t index : share) {
      const Bucket sizes = examples.sizes(index);
      all = together(all, sizes);
      weighted.longest += sizes.tokens * sizes.longest;
      weighted.longest_source += sizes.source_tokens * sizes.longest_source;
    }
  }
  Bucket bucket = round_to_bucket(round.sizes, limits);
  bucket.longest = weighted.longest / std::max<int64_t>(all.tokens, 1);
  bucket.longest_source = weighted.longest_source / std::max<int64_t>(all.source_tokens, 1);
  return bucket;
}

// A step's part of the time that its completions take to draw, if each runs to the limit.
double seconds_to_sample(const SampledObjective& objective, const Bucket& all, int world_size,
                         const Plan& plan, const Card& card) {
  const int64_t own = ceil_div(all.segments, world_size);
  const int64_t rows = std::min(own, decode_spec_of(plan).sequences);
  const int64_t steps = all.labels / all.segments;
  const int64_t prompt = (all.tokens - all.labels) / all.segments + 1;
  const int64_t prompts = ceil_div(own, objective.samples_per_prompt());
  const RunTime reading = time_to_run(
      plan, programs::kDecode,
      {.tokens = prompts * prompt, .segments = prompts, .labels = prompts, .longest = prompt},
      card);
  const RunTime one_step = time_to_decode(
      plan, programs::kDecode,
      {.tokens = rows, .segments = rows, .labels = rows, .longest = prompt + steps / 2}, card);
  return (reading.seconds() +
          static_cast<double>(ceil_div(own, rows) * steps) * one_step.seconds()) /
         static_cast<double>(objective.steps_per_rollout());
}

}  // namespace

Pace estimate_pace(const Setup& setup, const Steps& steps, const PlannedModel& planned,
                   const Card& card) {
  const Plan& plan = planned.plan;
  const Bucket& limits = plan.request.limits;
  const Sample sample = sample_of(setup, steps, plan.request.teams());
  double seconds = 0;
  RunTime longest;
  const auto run = [&](const char* program, const Examples& examples,
                       const std::vector<Round>& rounds) {
    for (const Round& round : rounds) {
      const RunTime time = time_to_run(plan, program, as_it_runs(round, examples, limits), card);
      seconds += time.seconds();
      if (time.compute_seconds > longest.compute_seconds) longest = time;
    }
  };

  int64_t tokens = 0;
  for (const std::vector<data::Item>& items : sample.steps) {
    const std::vector<int64_t> indices = data::indices_in(items);
    const Bucket all = sizes_of(sample.examples, indices);
    tokens += work_of(all);
    if (const SampledObjective* sampled = setup.objective->sampled())
      seconds +=
          seconds_to_sample(*sampled, all, sample.teams * plan.request.sequence_split, plan, card);
    setup.objective->survey(
        sample.examples.subset(indices), [&](const Examples& asked, const Constants&) {
          run(programs::kEvaluate, asked, deal_all(asked, sample.teams, limits.segments, limits));
          return Tally();
        });
    run(programs::kTrain, sample.examples,
        deal_step({sample.examples, items, planned.cut.sharing}, sample.teams, planned.cut));
    seconds += seconds_to_update(plan, card);
  }
  const int like_samples = plan.request.teams() / sample.teams;
  return {static_cast<double>(tokens * like_samples) / seconds,
          seconds / static_cast<double>(sample.steps.size()), longest};
}

}  // namespace shardtune
