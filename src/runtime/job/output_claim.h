#pragma once
// A job's hold on its output folder: a lock that dies with the process, and the status file.

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/files.h"
#include "runtime/job/status.h"

namespace shardtune {

// How often a running job rewrites its status.
inline constexpr double kStatusSeconds = 2;

class OutputClaim {
 public:
  // Creates the folder if need be. Refuses one that cannot be written or that another job holds.
  explicit OutputClaim(const Path& folder);
  OutputClaim(const OutputClaim&) = delete;
  OutputClaim& operator=(const OutputClaim&) = delete;
  ~OutputClaim();

  // Returns at once: a thread writes the file, so that a stuck disk cannot stop the caller.
  void publish(const JobStatus& status);

  // Whether the folder is still ours. A lock file that has been deleted is made again, unless the
  // folder went with it or another job has been there since. Each status that is written checks.
  bool renew();
  // By the last such check, so it touches no disk.
  void fail_if_lost() const;

  // Leaves `last` as the status and lets go of the folder. With none, it takes back all that the
  // claim did. It gives up after a few seconds, and must be called at most once.
  void release(std::optional<JobStatus> last);

 private:
  void lock();
  bool write_status(const std::string& json);
  bool turn_lock_into_status(const std::string& json) const;
  void keep_writing();
  void let_go(const std::optional<JobStatus>& last);

  Path folder_;
  std::vector<Path> created_;  // deepest first
  std::optional<std::string> earlier_status_;

  std::recursive_mutex files_mutex_;  // guards the next two, and may be held while a disk is stuck
  int lock_file_ = -1;
  std::string written_status_;
  std::atomic<bool> is_lost_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<JobStatus> pending_;
  enum class Stage : uint8_t { Holding, Releasing, Released } stage_ = Stage::Holding;
  std::thread writer_;
};

// The status of the job that last held `folder`; "killed" if it ended without saying so.
JobStatus read_status(const Path& folder);

}  // namespace shardtune
