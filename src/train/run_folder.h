#pragma once
// A run's folder: where the run starts from, and the files that it writes. For rank 0 alone.

#include <future>
#include <optional>

#include "data/load.h"
#include "train/metrics_log.h"
#include "train/run_state.h"
#include "train/trackers/trackers.h"

namespace shardtune {

class RunFolder {
 public:
  // Finds the checkpoint to resume from, if any. Nothing on disk changes until open().
  explicit RunFolder(const Options& options);

  Carried carried(const Options& options) const;
  // Refuses to resume unasked if anything that affects the result has changed.
  void check_same_run(const Setup& setup);
  // Null for a new run.
  const Checkpoint* start() const { return start_ ? &*start_ : nullptr; }
  const Path& start_file() const { return start_file_; }
  // Whether that file is one of this folder's.
  bool holds_start() const;

  // Clears what the run replaces, writes config.yaml, and returns the state to go on from.
  RunState open(const Runner& runner);

  void log(const Metrics& row, const RankTimes& times);
  // Takes what Feed::completions gives.
  void log_completions(std::string_view lines);
  // Takes what Objective::by_class gives.
  void log_classes(int64_t step, const Json& by_class) const;
  void end_tracking(trackers::Ending ending);
  // Has another thread write the snapshot, which must not change until check_writes(true).
  void save(const Snapshot& snapshot, const RunState& state);
  // Says that the weights were sound after `step`. Only then may its checkpoint displace older
  // ones.
  void vouch_for(int64_t step) { sound_step_ = step; }
  // Rethrows the failure of a write that has ended; with `wait`, of any write. Then applies
  // save_total_limit.
  void check_writes(bool wait);
  // Writes the report, and adapter/ from the checkpoint of `step`. Returns the adapter's path.
  Path publish(int64_t step, const ModelFacts& model);

 private:
  void find_newest();
  void branch_from(const Path& file, const Options& options);
  bool is_used() const;
  void clear(const Options& options);
  void set_later_checkpoints_aside(int64_t step);
  void keep_reference(const LoadedAdapter& reference);
  bool secure_best(int64_t step);
  void await_proof(const RunState& state);

  Path path_;
  Path checkpoints_;
  Path start_file_;
  std::optional<Checkpoint> start_;
  bool branches_ = false;  // The user named the start, so changes are allowed.
  bool overwrites_ = false;
  bool keeps_best_ = true;
  int64_t retained_ = 0;
  int64_t sound_step_ = kNoStep;
  struct Saved {
    int64_t step = 0;
    std::optional<int64_t> best_step;
  };
  std::optional<Saved> unproven_;  // the newest checkpoint, until older ones have made way for it
  Checkpoint blank_;               // what all of this run's checkpoints share
  std::optional<MetricsLog> metrics_;
  std::optional<MetricsLog> completions_;
  std::optional<trackers::Trackers> trackers_;
  std::future<void> write_;
};

}  // namespace shardtune
