#include "setup/sample.h"

#include <algorithm>

#include "core/math.h"
#include "core/random.h"

namespace shardtune {
namespace {

constexpr int64_t kSampleSteps = 128;
constexpr int64_t kSampleTokens = 2'000'000;

// One team's part of one step.
Sample imagined_sample(const Setup& setup, int teams) {
  const Options& options = setup.options;
  const Objective& objective = *setup.objective;
  const Bucket sizes = objective.largest();
  const int64_t count = std::min(ceil_div(options.batch.global_batch_size.value_or(1), teams),
                                 ceil_div(kSampleTokens, work_of(sizes)));
  const auto at = [&setup](int64_t index) {
    return setup.objective->synthesize(random_bits(setup.options.batch.seed, index),
                                       setup.options.command.prompt_length);
  };
  const Bucket of_a_row = objective.largest_row();
  Sample sample{
      .examples = objective.as_trained({count, [of_a_row](int64_t) { return of_a_row; }, at}),
      .largest = sizes};
  sample.steps.emplace_back();
  for (int64_t index = 0; index < count; ++index) sample.steps[0].push_back({index});
  return sample;
}

// Steps from all over an epoch, since unshuffled data may be sorted by length.
Sample real_sample(const Objective& objective, const Steps& steps, int teams) {
  const Examples examples = objective.as_trained(steps.examples);
  Sample sample{examples, {}, teams, limits_for(examples, 1)};
  const int64_t per_epoch = steps.order->steps_per_epoch();
  const int64_t span = std::max(per_epoch, kSampleSteps);
  for (int64_t index = 0, tokens = 0; index < kSampleSteps && tokens < kSampleTokens; ++index) {
    const int64_t step = index == 0 ? 0 : data::shuffled_index(0, index, span);
    for (const data::Item& item :
         sample.steps.emplace_back(objective.items_as_trained(steps.order->items_of_step(step))))
      tokens += work_of(sizes_of(examples, item));
  }
  return sample;
}

}  // namespace

std::vector<StepExamples> Sample::with(const std::optional<Sharing>& sharing) const {
  std::vector<StepExamples> all;
  all.reserve(steps.size());
  for (const std::vector<data::Item>& items : steps) all.emplace_back(examples, items, sharing);
  return all;
}

Sample sample_of(const Setup& setup, const Steps& steps, int teams) {
  Sample sample = steps.order != nullptr ? real_sample(*setup.objective, steps, teams)
                                         : imagined_sample(setup, teams);
  sample.has_stand_ins = setup.objective->row().is_sampled();
  return sample;
}

}  // namespace shardtune
