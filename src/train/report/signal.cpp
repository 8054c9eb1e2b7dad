#include "train/report/signal.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/math.h"
#include "train/report/html.h"

namespace shardtune::report {
namespace {

struct Obstacle {
  std::string_view metric;
  double from;
  std::string_view text;  // {0} is the figure, and {1} the same in percent
};

constexpr auto kObstacles = std::to_array<Obstacle>({
    {"groups/no_signal_ratio", 0.8,
     "In {1:.0f}% of the groups all completions get the same reward or none, which teaches "
     "nothing. If "
     "that reward is high, the prompts are too easy by now. If it is low, give partial credit, or "
     "raise num_generations."},
    {"completions/clipped_ratio", 0.5,
     "{1:.0f}% of the completions are cut short. Raise max_completion_length, or reward brevity."},
    {"sampling/sampling_logp_difference/mean", 0.1,
     "The sampler's log-probabilities differ from the trainer's by {0:.2f} a token, so the model "
     "is trained on another's text. Check fp8, lora_dropout and dtype."},
});

// Of the first and the last fifth.
std::optional<std::pair<double, double>> means_at_the_ends(const History& run,
                                                           std::string_view metric) {
  std::vector<Point> points = run.series(metric);
  std::erase_if(points, [](const Point& point) { return std::isnan(point.value); });
  if (points.empty()) return std::nullopt;
  const int64_t count = ceil_div(std::ssize(points), 5);
  std::pair<double, double> means;
  for (int64_t index = 0; index < count; ++index) {
    means.first += points[index].value / static_cast<double>(count);
    means.second += points[points.size() - 1 - index].value / static_cast<double>(count);
  }
  return means;
}

}  // namespace

std::vector<std::string> reward_names(const History& run) {
  constexpr std::string_view kBefore = "rewards/";
  constexpr std::string_view kAfter = "/mean";
  std::vector<std::string> names;
  for (const Metrics& row : run.rows) {
    for (const auto& [metric, value] : row) {
      if (!metric.starts_with(kBefore) || !metric.ends_with(kAfter)) continue;
      const std::string name =
          metric.substr(kBefore.size(), metric.size() - kBefore.size() - kAfter.size());
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

std::string trend_of(const History& run, std::string_view metric) {
  const auto means = means_at_the_ends(run, metric);
  if (!means) return run.series(metric).empty() ? "" : "none";
  return fmt::format("{}, from {}", format_metric(metric, means->second),
                     format_metric(metric, means->first));
}

std::string obstacles_html(std::span<const History> runs) {
  std::string items;
  for (const History& run : runs) {
    for (const Obstacle& obstacle : kObstacles) {
      const auto means = means_at_the_ends(run, obstacle.metric);
      if (!means || means->second < obstacle.from) continue;
      items += fmt::format(
          "<li>{}{}</li>\n", runs.size() > 1 ? escaped(run.name) + ": " : "",
          escaped(fmt::format(fmt::runtime(obstacle.text), means->second, 100 * means->second)));
    }
  }
  return items.empty() ? "" : "<h2>What holds it back</h2><ul>\n" + items + "</ul>\n";
}

}  // namespace shardtune::report
