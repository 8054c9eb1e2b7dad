#include "runtime/job/output_claim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "parallel/environment.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kLockFile = ".lock";
// Network file systems show a change late, and clocks differ.
constexpr double kStaleSeconds = 90;
// The lock file holds this much of the disk, so that a job that fills it can still say so.
constexpr off_t kLastStatusBytes = 16384;

struct flock whole_file() {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET};
}

bool is_locked(const Path& folder) {
  const int file = ::open((folder / kLockFile).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return errno != ENOENT;
  struct flock query = whole_file();
  const bool locked = ::fcntl(file, F_OFD_GETLK, &query) != 0 || query.l_type != F_UNLCK;
  ::close(file);
  return locked;
}

// A job that ends removes its lock file, so a lock on a file that we opened earlier may be void.
bool is_still_named(int file, const Path& path) {
  struct stat held {};
  struct stat named {};
  if (::fstat(file, &held) == 0 && ::stat(path.c_str(), &named) == 0) {
    return held.st_ino == named.st_ino;
  }
  return errno != ENOENT && errno != ESTALE;  // a file system that stumbles has lost nothing
}

std::optional<std::string> status_text(const Path& folder) {
  std::error_code error;
  if (!fs::is_regular_file(folder / kStatusFile, error)) return std::nullopt;
  return read_file(folder / kStatusFile);
}

std::optional<JobStatus> stored_status(const Path& folder) {
  return parse_status(status_text(folder).value_or(""));
}

bool is_recent(const JobStatus& status) {
  return seconds_since_epoch() - status.updated_at < kStaleSeconds;
}

[[noreturn]] void refuse_as_taken(const Path& folder) {
  std::string holder = "another job";
  if (const auto status = stored_status(folder); status && status->state == "running") {
    holder += status->slurm_job.empty()
                  ? fmt::format(" (process {} on {})", status->pid, status->ranks.front().host)
                  : fmt::format(" (Slurm job {})", status->slurm_job);
  }
  refuse("output_dir: {} is in use by {}; let it end, or choose another output_dir",
         folder.string(), holder);
}

// Some cluster file systems have no locks, or locks that hold on one node alone. There, a status
// that goes on changing is the sign of a living job.
bool is_alive_unlocked(const Path& folder, bool locks_work) {
  const auto status = stored_status(folder);
  if (!status || status->state != "running" || !is_recent(*status)) return false;
  if (locks_work && status->ranks.front().host == host_name()) return false;
  std::this_thread::sleep_for(std::chrono::duration<double>(3 * kStatusSeconds));
  const auto later = stored_status(folder);
  return later && later->updated_at != status->updated_at;
}

}  // namespace

OutputClaim::OutputClaim(const Path& folder) : folder_(folder) {
  std::error_code error;
  for (Path each = folder; !each.empty() && !fs::exists(each, error) && !error;
       each = each.parent_path()) {
    created_.push_back(each);
  }
  fs::create_directories(folder, error);
  if (error) refuse("output_dir: cannot create {}: {}", folder.string(), error.message());
  try {
    lock();
    earlier_status_ = status_text(folder);
  } catch (...) {
    if (lock_file_ >= 0) ::close(lock_file_);
    throw;
  }
  writer_ = std::thread([this] { keep_writing(); });
}

OutputClaim::~OutputClaim() {
  if (stage_ == Stage::Holding) release(std::nullopt);
  writer_.join();
}

void OutputClaim::lock() {
  const Path path = folder_ / kLockFile;
  // The processes of a job that was just killed may take a moment to go.
  for (int attempt = 0; attempt < 20; ++attempt) {
    lock_file_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock_file_ < 0) {
      refuse("output_dir: cannot write in {}: {}", folder_.string(), std::strerror(errno));
    }
    struct flock request = whole_file();
    const bool locked = ::fcntl(lock_file_, F_OFD_SETLK, &request) == 0;
    const bool taken = !locked && (errno == EAGAIN || errno == EACCES);
    if (!taken && is_still_named(lock_file_, path)) {
      if (is_alive_unlocked(folder_, locked)) break;
      ::posix_fallocate(lock_file_, 0, kLastStatusBytes);
      return;
    }
    ::close(std::exchange(lock_file_, -1));
    std::this_thread::sleep_for(50ms);
  }
  refuse_as_taken(folder_);
}

bool OutputClaim::renew() {
  const std::lock_guard guard(files_mutex_);
  if (is_lost_ || is_still_named(lock_file_, folder_ / kLockFile)) return !is_lost_;
  try {
    if (status_text(folder_) == written_status_) {
      ::close(std::exchange(lock_file_, -1));
      lock();
      return true;
    }
  } catch (const InputError& error) {
    log::debug("{}", error.what());
  }
  is_lost_ = true;
  return false;
}

void OutputClaim::fail_if_lost() const {
  if (!is_lost_) return;
  fail(
      "output_dir: {} was removed, moved or taken by another job while this one ran, so nothing "
      "more is written there",
      folder_.string());
}

void OutputClaim::publish(const JobStatus& status) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::Holding) return;
  pending_ = status;
  changed_.notify_all();
}

void OutputClaim::release(std::optional<JobStatus> last) {
  std::unique_lock lock(mutex_);
  pending_ = std::move(last);
  stage_ = Stage::Releasing;
  changed_.notify_all();
  changed_.wait_for(lock, 5s, [this] { return stage_ == Stage::Released; });
}

void OutputClaim::keep_writing() {
  std::unique_lock lock(mutex_);
  while (stage_ != Stage::Released) {
    changed_.wait(lock, [this] { return pending_ || stage_ == Stage::Releasing; });
    const std::optional<JobStatus> status = std::exchange(pending_, std::nullopt);
    const bool last = stage_ == Stage::Releasing;
    lock.unlock();
    if (last) {
      let_go(status);
    } else if (status && renew()) {
      write_status(status_json(*status));
    }
    lock.lock();
    if (last) stage_ = Stage::Released;
  }
  changed_.notify_all();
}

// Unlike write_file it does not flush, and its one temporary name cannot pile up after kills.
// A status is not worth a job, so failing to write it is no error.
bool OutputClaim::write_status(const std::string& json) {
  const std::lock_guard guard(files_mutex_);
  const Path temporary = folder_ / ".status.tmp";
  std::ofstream file(temporary);
  file << json;
  file.close();
  std::error_code error;
  if (file) fs::rename(temporary, folder_ / kStatusFile, error);
  if (file && !error) {
    written_status_ = json;
    return true;
  }
  log::debug("cannot write {}", (folder_ / kStatusFile).string());
  fs::remove(temporary, error);
  return false;
}

bool OutputClaim::turn_lock_into_status(const std::string& json) const {
  return ::pwrite(lock_file_, json.data(), json.size(), 0) == std::ssize(json) &&
         ::ftruncate(lock_file_, std::ssize(json)) == 0 &&
         ::rename((folder_ / kLockFile).c_str(), (folder_ / kStatusFile).c_str()) == 0;
}

void OutputClaim::let_go(const std::optional<JobStatus>& last) {
  const std::lock_guard guard(files_mutex_);
  const std::optional<std::string> status = last ? status_json(*last) : earlier_status_;
  if (renew()) {
    std::error_code ignored;
    if (!status) fs::remove(folder_ / kStatusFile, ignored);
    const bool lock_is_spent = status && !write_status(*status) && turn_lock_into_status(*status);
    if (!lock_is_spent) fs::remove(folder_ / kLockFile, ignored);
  }
  ::close(lock_file_);
  if (last || is_lost_) return;
  for (const Path& folder : created_) ::rmdir(folder.c_str());  // only if it is empty
}

JobStatus read_status(const Path& folder) {
  // A job writes its last status before it unlocks, so the lock is read first.
  const bool locked = is_locked(folder);
  const std::optional<std::string> text = status_text(folder);
  if (!text) {
    refuse("{}: it has no {}; give the output_dir of a run that has started", folder.string(),
           kStatusFile);
  }
  std::optional<JobStatus> status = parse_status(*text);
  if (!status) refuse("{}: it is damaged, or not shardtune's", (folder / kStatusFile).string());
  const bool alive = status->ranks.front().host == host_name() ? locked : is_recent(*status);
  if (status->state == "running" && !alive) status->state = "killed";
  return *status;
}

}  // namespace shardtune
