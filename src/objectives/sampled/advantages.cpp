#include "objectives/sampled/advantages.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace shardtune::objectives {
namespace {

constexpr double kLeastDeviation = 1e-4;
constexpr std::string_view kOfOneReward = "rewards/";
// TRL's frac_reward_zero_std misses groups of nulls, and nearly all under RewardScale::Batch.
constexpr const char* kNoSignal = "groups/no_signal_ratio";

// Of the scores that there are. What too few of them leave undefined is NaN.
struct Spread {
  double mean = NAN;
  double deviation = NAN;

  explicit Spread(std::span<const std::optional<double>> scores) {
    Tally::Figure seen;
    for (const std::optional<double>& score : scores) {
      if (score) seen.add(*score);
    }
    // A sum of equal numbers may round, and that would pass for a signal.
    mean = seen.least == seen.most ? seen.least : seen.mean();
    double squares = 0;
    for (const std::optional<double>& score : scores)
      squares += std::pow(score.value_or(mean) - mean, 2);
    if (seen.weight > 1) deviation = std::sqrt(squares / (seen.weight - 1));
  }
};

std::string name_of_figure(std::string_view reward, std::string_view which) {
  return fmt::format("{}{}/{}", kOfOneReward, reward, which);
}

// The name is known from then on, even if it never has a value.
void add_if_defined(const std::string& name, double value, Tally& tally) {
  Tally::Figure& figure = tally.figures[name];
  if (std::isfinite(value)) figure.add(value);
}

void tally_lengths(const std::vector<Episode>& episodes, Tally& tally) {
  Tally::Figure all;
  Tally::Figure ended;
  for (const Episode& episode : episodes) {
    all.add(static_cast<double>(episode.ids.size()));
    if (episode.ended) ended.add(static_cast<double>(episode.ids.size()));
  }
  tally.add("completions/clipped_ratio", 1 - ended.weight / all.weight);
  if (ended.weight == 0) ended.add(0);  // as TRL reports it
  for (const auto& [kind, seen] : {std::pair{"length", all}, {"terminated_length", ended}}) {
    tally.add(fmt::format("completions/mean_{}", kind), seen.mean());
    tally.add(fmt::format("completions/min_{}", kind), seen.least);
    tally.add(fmt::format("completions/max_{}", kind), seen.most);
  }
}

}  // namespace

std::vector<double> advantages_of(const Rollout& rollout, int64_t group_size, RewardScale scale,
                                  Tally& tally) {
  const rewards::Scores totals = rewards::totals_of(rollout.rewards);
  const Spread batch(totals);
  std::vector<double> advantages;
  Tally::Figure flat_groups;
  Tally::Figure idle_groups;
  for (int64_t first = 0; first < std::ssize(totals); first += group_size) {
    const auto scores = std::span(totals).subspan(first, group_size);
    const Spread group(scores);
    const double deviation = scale == RewardScale::Batch ? batch.deviation : group.deviation;
    flat_groups.add(deviation == 0 ? 1 : 0);
    idle_groups.add(group.deviation > 0 ? 0 : 1);
    for (const std::optional<double>& score : scores) {
      const double gain = score ? *score - group.mean : 0;
      advantages.push_back(
          gain == 0 || scale == RewardScale::None ? gain : gain / (deviation + kLeastDeviation));
    }
  }

  add_if_defined("reward", batch.mean, tally);
  add_if_defined("reward_std", batch.deviation, tally);
  tally.add("frac_reward_zero_std", flat_groups.mean());
  tally.add(kNoSignal, idle_groups.mean());
  for (const rewards::Reward& reward : rollout.rewards) {
    const Spread own(reward.scores);
    add_if_defined(name_of_figure(reward.name, "mean"), own.mean, tally);
    add_if_defined(name_of_figure(reward.name, "std"), own.deviation, tally);
  }
  tally_lengths(rollout.episodes, tally);
  return advantages;
}

Metrics rollout_metrics(const Tally& tally) {
  Metrics all;
  const auto report = [&](const std::string& name) {
    all.emplace_back(name, tally.figure(name).mean());
  };
  std::ranges::for_each(std::array{"reward", "reward_std", "frac_reward_zero_std", kNoSignal},
                        report);
  if (tally.figures.empty()) report(name_of_figure(kAnyName, "mean"));
  for (const auto& [name, figure] : tally.figures) {
    if (name.starts_with(kOfOneReward)) report(name);
  }
  for (const char* kind : {"length", "terminated_length"}) {
    for (const char* which : {"mean", "min", "max"})
      report(fmt::format("completions/{}_{}", which, kind));
  }
  report("completions/clipped_ratio");
  return all;
}

}  // namespace shardtune::objectives
