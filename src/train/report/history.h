#pragma once
// What a run's folder says about the run, finished or not.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"
#include "core/json.h"
#include "train/metrics_log.h"

namespace shardtune::report {

struct Point {
  double step = 0;
  double value = 0;  // NaN if it was not finite
};

struct Sample {
  std::string text;
  std::optional<double> reward;
  std::optional<double> advantage;
};

// The completions of one prompt at one step.
struct Group {
  int64_t step = 0;
  int64_t row = 0;
  std::string prompt;  // empty if it is not known
  std::vector<Sample> samples;
};

struct History {
  std::string name;
  std::vector<std::pair<std::string, std::string>> options;  // as config.yaml has them
  std::vector<Metrics> rows;
  std::string state;                  // as `status` gives it; empty if it is unknown
  std::optional<int64_t> saved_step;  // that of adapter/, once the run has finished
  // A classifier's scores by class at that step, or else at the last that was evaluated.
  std::optional<JsonObject> by_class;
  int64_t by_class_step = 0;
  std::vector<Group> samples;
  RankTimes times;                 // the mean of the last rows, if they are of several ranks
  std::vector<std::string> hosts;  // of those ranks, or none

  // Empty if the option is unset.
  std::string option(std::string_view key) const;
  std::vector<Point> series(std::string_view metric) const;
};

// Refuses a folder that holds no run, and a damaged row. A last row that is still being written is
// left out. `finished_with` is the saved step of a run whose folder does not yet say that it is
// over.
History read_history(const Path& folder, std::optional<int64_t> finished_with = {});

Path classes_file(const Path& folder, int64_t step);

inline constexpr std::string_view kEvalPrefix = "eval_";

// For people: "1.2345", "12,345", "2e-05", "26.4 GiB".
std::string format_metric(std::string_view metric, double value);

}  // namespace shardtune::report
