#pragma once
// A run's metrics.jsonl.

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

  // The row is in the file when this returns.
  void append(const Metrics& row);

 private:
  Path file_;
  std::ofstream stream_;
};

}  // namespace shardtune
