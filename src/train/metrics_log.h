#pragma once
// A run's metrics.jsonl.

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace shardtune {

// Named figures, in the order that they are shown.
using Metrics = std::vector<std::pair<std::string, double>>;

std::optional<double> find_metric(const Metrics& metrics, std::string_view name);

// One JSON object. A figure that is not finite becomes null.
std::string to_json_line(const Metrics& metrics);

class MetricsLog {
 public:
  // Keeps the training rows up to `step` and the evaluations up to `evaluated_step`. Later rows
  // are those of work that a checkpoint did not save, and that will be done again.
  MetricsLog(Path file, int64_t step, int64_t evaluated_step);

  // The row is in the file when this returns.
  void append(const Metrics& row);

 private:
  Path file_;
  std::ofstream stream_;
};

}  // namespace shardtune
