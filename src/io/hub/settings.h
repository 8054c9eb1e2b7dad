#pragma once
// The environment variables that the Hugging Face libraries read, with the same meanings.

#include <cstdint>
#include <string>

#include "core/files.h"

namespace shardtune {

struct HubSettings {
  std::string endpoint;  // without a final slash
  Path cache;
  std::string token;  // never to be logged or saved
  bool offline = false;
  int64_t metadata_timeout_s = 0;
  int64_t stall_timeout_s = 0;

  static HubSettings from_environment();
};

}  // namespace shardtune
