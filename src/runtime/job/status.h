#pragma once
// status.json in a run's folder: what its job is doing, or how it ended.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "runtime/job/rank_times.h"

namespace shardtune {

inline constexpr const char* kStatusFile = "status.json";

struct RankStatus {
  std::string host;
  std::string phase;
  double tokens_per_s = 0;
  int64_t peak_memory_bytes = 0;
  RankTime time;  // of a step, lately
};

struct JobStatus {
  std::string state = "running";  // finished, stopped, failed; killed is found by read_status
  std::string error;
  std::string slurm_job;
  int64_t pid = 0;  // of rank 0
  int control_port = 0;
  double started_at = 0;  // seconds since the epoch
  double updated_at = 0;
  int64_t step = 0;
  int64_t total_steps = 0;
  std::optional<double> loss;
  std::optional<double> seconds_left;
  std::vector<RankStatus> ranks;
};

double seconds_since_epoch();

std::string status_json(const JobStatus& status);
// Nothing if `json` is not a status.
std::optional<JobStatus> parse_status(const std::string& json);

// A few lines and a table, for people.
std::string describe(const JobStatus& status, double now);

}  // namespace shardtune
