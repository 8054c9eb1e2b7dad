#pragma once
// A run's metrics.jsonl, or another file whose JSON lines each belong to a step.

#include <cstdint>
#include <fstream>

#include "core/files.h"
#include "core/json.h"
#include "objectives/metrics/metrics.h"
#include "runtime/job/rank_times.h"

namespace shardtune {

class MetricsLog {
 public:
  // Keeps the training rows up to `step` and the evaluations up to `evaluated_step`. Later rows
  // are those of work that a checkpoint did not save, and that will be done again.
  MetricsLog(Path file, int64_t step, int64_t evaluated_step);

  // The lines are in the file when this returns.
  void append(std::string_view lines);
  // The times of two or more ranks go in as lists.
  void append(const Metrics& row, const RankTimes& times = {});

 private:
  Path file_;
  std::ofstream stream_;
};

// Empty if the row has none.
RankTimes times_in(const JsonObject& row);

}  // namespace shardtune
