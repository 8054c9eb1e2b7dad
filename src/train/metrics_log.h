#pragma once
// A run's metrics.jsonl, or another file whose JSON lines each belong to a step.

#include <cstdint>
#include <fstream>

#include "core/files.h"
#include "objectives/metrics/metrics.h"

namespace shardtune {

class MetricsLog {
 public:
  // Keeps the training rows up to `step` and the evaluations up to `evaluated_step`. Later rows
  // are those of work that a checkpoint did not save, and that will be done again.
  MetricsLog(Path file, int64_t step, int64_t evaluated_step);

  // The lines are in the file when this returns.
  void append(std::string_view lines);
  void append(const Metrics& row) { append(to_json_line(row) + "\n"); }

 private:
  Path file_;
  std::ofstream stream_;
};

}  // namespace shardtune
