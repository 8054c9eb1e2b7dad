#include "train/report/history.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "io/peft/adapter.h"
#include "options/parse.h"
#include "runtime/job/output_claim.h"
#include "train/report/samples.h"

namespace shardtune::report {
namespace {

Metrics figures_in(const JsonObject& object) {
  Metrics row{{"step", object.get<double>("step")}};
  for (const std::string& key : object.keys()) {
    if (key != "step" && (!object.has(key) || object.holds<double>(key))) {
      row.emplace_back(key, object.get<double>(key, NAN));
    }
  }
  return row;
}

// A restart may have changed the number of ranks, and their hosts, so older rows say little.
RankTimes recent_mean(const std::vector<RankTimes>& rows) {
  constexpr int kRecentRows = 20;
  RankTimes mean;
  int count = 0;
  for (auto row = rows.rbegin(); row != rows.rend() && count < kRecentRows; ++row) {
    if (row->size() != rows.back().size()) break;
    blend(mean, *row, 1.0 / ++count);
  }
  return mean;
}

// The curves are still worth showing where these files are missing or damaged.
void read_outcome(const Path& folder, History& history) {
  try {
    const JobStatus status = read_status(folder);
    history.state = status.error.empty() ? status.state : status.state + ": " + status.error;
    for (const RankStatus& rank : status.ranks) history.hosts.push_back(rank.host);
    if (status.state != "finished") return;
    const std::optional<AdapterInfo> info = read_adapter_settings(folder / "adapter").info;
    if (info && info->step > 0) history.saved_step = info->step;
  } catch (const InputError& error) {
    log::debug("{}", error.what());
  }
}

void read_classes(const Path& folder, History& history) {
  const std::vector<Point> points = history.series("eval_loss");
  if (points.empty()) return;
  const auto saved = std::ranges::find(points, history.saved_step.value_or(-1), &Point::step);
  history.by_class_step = std::llround((saved != points.end() ? *saved : points.back()).step);
  const Path file = classes_file(folder, history.by_class_step);
  if (std::filesystem::exists(file)) history.by_class = JsonObject::read(file);
}

std::string with_commas(double value) {
  std::string digits = fmt::format("{:.0f}", std::abs(value));
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(digits.begin() + at, ',');
  return fmt::format("{}{}", value < 0 ? "-" : "", digits);
}

}  // namespace

std::string History::option(std::string_view key) const {
  const auto found =
      std::ranges::find_if(options, [&](const auto& one) { return one.first == key; });
  return found == options.end() ? "" : found->second;
}

std::vector<Point> History::series(std::string_view metric) const {
  std::vector<Point> points;
  for (const Metrics& row : rows) {
    if (const std::optional<double> value = find_metric(row, metric)) {
      points.push_back({find_metric(row, "step").value_or(0), *value});
    }
  }
  return points;
}

Path classes_file(const Path& folder, int64_t step) {
  return folder / "class-scores" / fmt::format("step-{:06}.json", step);
}

History read_history(const Path& folder, std::optional<int64_t> finished_with) {
  const Path metrics = folder / "metrics.jsonl";
  const Path config = folder / "config.yaml";
  if (!std::filesystem::exists(metrics)) {
    refuse("{} has no metrics.jsonl: give the output_dir of a run that has started",
           folder.string());
  }
  History history{.name = folder.string()};
  if (std::filesystem::exists(config)) {
    for (const Setting& setting : read_yaml_settings(read_file(config), config.string())) {
      history.options.emplace_back(setting.key, join(setting.values));
    }
  }

  read_outcome(folder, history);
  if (finished_with) {
    history.state = "finished";
    history.saved_step = finished_with;
  }

  const std::string text = read_file(metrics);
  int64_t line_number = 0;
  std::vector<RankTimes> times;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line(&text[start], end - start);
    start = end + 1;
    ++line_number;
    if (line.empty() || (end == text.size() && !line.ends_with('}'))) continue;
    const JsonObject row =
        JsonObject::parse(line, fmt::format("{}:{}", metrics.string(), line_number));
    history.rows.push_back(figures_in(row));
    if (row.contains("loss")) times.push_back(times_in(row));
  }
  history.times = recent_mean(times);
  if (history.hosts.size() != history.times.size()) history.hosts.clear();
  read_classes(folder, history);
  history.samples = read_samples(folder / "completions.jsonl");
  return history;
}

std::string format_metric(std::string_view metric, double value) {
  if (!std::isfinite(value)) return "not finite";
  if (std::abs(value) >= 1e15) return fmt::format("{:.3g}", value);
  if (metric.ends_with("_bytes")) return format_bytes(std::llround(value));
  if (std::abs(value) >= 1000 || metric == "step" || (metric == "tokens_per_s" && value >= 10)) {
    return with_commas(value);
  }
  if (metric == "epoch" || (value != 0 && std::abs(value) < 0.01))
    return fmt::format("{:.3g}", value);
  return fmt::format("{:.4f}", value);
}

}  // namespace shardtune::report
