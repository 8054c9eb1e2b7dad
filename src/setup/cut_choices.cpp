#include "setup/cut_choices.h"

#include <algorithm>

#include "core/math.h"

namespace shardtune {
namespace {

// Larger micro-batches gain under 2%, unless they hide gathers. Those need a larger batch size.
constexpr int64_t kAmpleGpuTokens = 16384;
constexpr int64_t kAmpleCpuTokens = 2048;
constexpr int64_t kMostTokens = 65536;  // within what cuDNN can index for any model
// Sharing costs copies of the keys, and on Hopper cuDNN's faster attention.
constexpr double kLeastSharedPart = 0.1;
// Beyond this many items, walking through every step would delay the start.
constexpr int64_t kMostItemsToWalk = 500'000;
constexpr int64_t kShorterBy = 8;

struct Trial {
  Bucket widest_round;
  int64_t rounds = 0;
  int64_t paced_tokens = 0;  // each round lasts as long as its largest share
  int64_t computed_tokens = 0;
};

Trial try_cut(const std::vector<StepExamples>& steps, int teams, const Cut& cut) {
  Trial trial;
  for (const StepExamples& step : steps) {
    for (const Round& round : deal_step(step, teams, cut)) {
      trial.widest_round = widest(trial.widest_round, round.sizes);
      trial.rounds += 1;
      trial.paced_tokens += work_of(round.sizes);
      trial.computed_tokens += round.computed_tokens;
    }
  }
  return trial;
}

bool sharing_pays(const Sample& sample, const Cut& cut, const Sharing& sharing) {
  const auto computed = [&](const std::optional<Sharing>& tried) {
    return static_cast<double>(try_cut(sample.with(tried), sample.teams, cut).computed_tokens);
  };
  return computed(sharing) <= (1 - kLeastSharedPart) * computed(std::nullopt);
}

Bucket limits_as_given(const Steps& steps, int teams, int64_t batch_size) {
  const data::Order& order = *steps.order;
  if (steps.count * order.items_per_epoch() / order.steps_per_epoch() > kMostItemsToWalk) {
    std::vector<Bucket> items;
    order.visit_items([&](const data::Item& item, int64_t most_in_an_epoch) {
      items.insert(items.end(), std::min(most_in_an_epoch, batch_size),
                   sizes_of(steps.examples, item));
    });
    return limits_of_largest(std::move(items), batch_size);
  }
  Bucket limits;
  for (int64_t step = 0; step < steps.count; ++step) {
    const StepExamples examples(steps.examples, order.items_of_step(step), std::nullopt);
    limits = widest(limits, try_cut({examples}, teams, {.items = batch_size}).widest_round);
  }
  return limits;
}

Bucket times(Bucket sizes, int64_t count) {
  for (const auto size :
       {&Bucket::tokens, &Bucket::source_tokens, &Bucket::segments, &Bucket::labels})
    sizes.*size *= count;
  return sizes;
}

// A step that outgrows the sample's limits just takes a further round.
CutChoice sized_on(const Sample& sample, const std::vector<StepExamples>& steps, Cut cut) {
  const Trial trial = try_cut(steps, sample.teams, cut);
  Bucket limits = widest(trial.widest_round, sample.largest);
  if (cut.sharing) limits = widest(limits, {.shared_tokens = sample.largest.tokens});
  // Real completions are shorter than their stand-ins and begin alike, so more of them fit.
  if (sample.has_stand_ins && limits.segments > 1) {
    const int64_t of_a_team = ceil_div(steps.front().count(), sample.teams);
    limits.segments = std::max(limits.segments, std::min(of_a_team, kShorterBy * limits.segments));
    if (cut.sharing) limits.shared_tokens += limits.tokens;
  }
  cut.limits = limits;
  return {cut, limits, trial.rounds, trial.paced_tokens / trial.rounds};
}

}  // namespace

Bucket largest_batch(const Setup& setup, int64_t examples) {
  return times(setup.objective->largest(), examples);
}

int64_t largest_budget(const Options& options, DeviceKind device, int64_t heaviest_example) {
  const std::string& wish = options.memory.micro_batch_tokens;
  const int64_t given = options.batch.per_device_train_batch_size * heaviest_example;
  if (wish == "as_given") return given;
  if (wish != "auto") return std::stoll(wish);
  const int64_t ample = device == DeviceKind::Cuda ? kAmpleGpuTokens : kAmpleCpuTokens;
  const int64_t members = options.memory.sequence_split;
  return std::max(std::clamp(given, members * ample, members * kMostTokens), heaviest_example);
}

std::vector<CutChoice> cut_choices(const Setup& setup, const Steps& steps, const Target& target,
                                   int teams, const std::optional<Sharing>& sharing) {
  const std::string& wish = setup.options.memory.micro_batch_tokens;
  const int64_t batch_size = setup.options.batch.per_device_train_batch_size;
  const Sample sample = sample_of(setup, steps, teams);
  const int64_t heaviest = work_of(sample.largest);

  Cut cut{.items = wish == "as_given" ? batch_size : 0,
          .tokens = largest_budget(setup.options, target.kind, heaviest)};
  const bool has_prompts =
      steps.order != nullptr || sample.has_stand_ins || setup.options.command.prompt_length > 0;
  if (sharing && has_prompts && sharing_pays(sample, cut, *sharing)) cut.sharing = sharing;

  if (cut.items > 0) {
    Bucket limits = steps.order != nullptr && !sample.has_stand_ins
                        ? limits_as_given(steps, teams, batch_size)
                        : times(sample.largest, batch_size);
    limits.shared_tokens = cut.sharing ? limits.tokens : 0;
    cut.tokens = work_of(limits);
    return {{cut, limits, 1, cut.tokens}};
  }
  const std::vector<StepExamples> examples = sample.with(cut.sharing);
  if (wish != "auto") return {sized_on(sample, examples, cut)};
  std::vector<CutChoice> choices;
  for (;;) {
    CutChoice& choice = choices.emplace_back(sized_on(sample, examples, cut));
    choice.cut.tokens = std::min(cut.tokens, work_of(choice.limits));
    if (choice.cut.tokens <= heaviest) break;
    cut.tokens = std::max(heaviest, ceil_div(choice.cut.tokens, 2));
  }
  // Many short examples have more labels and segments than one long one, so one at a time is less.
  cut.tokens = 1;
  CutChoice alone = sized_on(sample, examples, cut);
  alone.cut.tokens = heaviest;
  if (alone.limits != choices.back().limits) choices.push_back(alone);
  return choices;
}

}  // namespace shardtune
