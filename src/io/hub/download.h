#pragma once
// One file from the hub into the cache: once among all processes, resumed, retried and verified.

#include <cstdint>
#include <functional>
#include <string>

#include "core/files.h"
#include "io/http.h"

namespace shardtune {

struct Download {
  std::string label;  // for messages
  std::string url;
  Path file;
  Path lock;
  std::string etag;    // a SHA-256 or a Git blob's SHA-1 is checked; another kind is not
  int64_t bytes = -1;  // if known
  int64_t stall_timeout_s = 0;
  std::function<void()> on_progress;
};

// On return the file is there and whole. After a failure, what has arrived waits beside it.
void download(HttpClient& client, const Download& job);

// "host-thread", for the names of files that no other writer on any node may share.
std::string writer_name();

// Sleeps before try `attempt` + 1, longer each time.
void back_off(int attempt);

}  // namespace shardtune
