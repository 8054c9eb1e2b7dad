#include "data/cache.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "data/cache_key.h"

namespace shardtune::data {
namespace {

namespace fs = std::filesystem;

// The kernel releases it when its holder dies, so a killed job blocks nobody.
class BuildLock {
 public:
  BuildLock(Path path, const Request& request)
      : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
    constexpr auto kPause = std::chrono::milliseconds(20);
    constexpr int kPausesBeforeLog = 250;
    for (int pauses = 0; file_ && ::flock(::fileno(file_.get()), LOCK_EX | LOCK_NB) != 0;
         ++pauses) {
      if (errno != EWOULDBLOCK && errno != EINTR) return;
      if (pauses == kPausesBeforeLog) log::info("waiting for another process to tokenize the data");
      if (request.on_progress) request.on_progress();
      std::this_thread::sleep_for(kPause);
    }
  }
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock() { ::unlink(path_.c_str()); }

 private:
  Path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// A live writer touches its file all the time.
void remove_abandoned_files(const Path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".tmp" && entry.last_write_time(ignored) < long_ago &&
        entry.path().filename().string().starts_with("shardtune-")) {
      fs::remove(entry.path(), ignored);
    }
  }
}

std::shared_ptr<const Store> check_or_build(const Request& request, const Path& path,
                                            const std::function<Findings(StoreWriter&)>& build) {
  const Path folder = path.parent_path();
  if (auto store = Store::open(path)) return store;

  std::error_code ignored;
  fs::create_directories(folder, ignored);
  if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    log::warn("{} cannot be written, so the tokenized data is not kept; set SHARDTUNE_CACHE",
              folder.string());
    StoreWriter writer(fs::temp_directory_path());
    return writer.finish(build(writer));
  }

  const BuildLock lock(Path(path).replace_extension(".lock"), request);
  if (auto store = Store::open(path)) return store;
  if (fs::exists(path, ignored)) log::warn("{} is damaged; tokenizing again", path.string());
  remove_abandoned_files(folder);
  StoreWriter writer(folder);
  return writer.finish(build(writer), path);
}

}  // namespace

std::shared_ptr<const Store> open_or_build(const Request& request, uint64_t key,
                                           const std::function<Findings(StoreWriter&)>& build) {
  const Path path = (request.cache_folder.empty() ? cache_folder() : request.cache_folder) /
                    "data" / fmt::format("{:016x}.tokens", key);
  std::shared_ptr<const Store> store;
  const uint64_t checked = request.turns.once(key, [&] {
    store = check_or_build(request, path, build);
    return store->is_temporary() ? 0 : stamp_of(path);
  });
  if (store) return store;
  if (checked != 0 && stamp_of(path) == checked) return Store::open_unchecked(path);
  return check_or_build(request, path, build);
}

}  // namespace shardtune::data
