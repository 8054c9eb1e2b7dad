#pragma once
// What travels on the control plane, between rank 0 and each other rank.

#include <cstddef>
#include <cstdint>
#include <string>

namespace shardtune::control {

enum class Kind : int32_t {
  Beat,        // either way; `text` is the sender's phase
  Trouble,     // to rank 0: the sender has thrown; `number` is the exit status and `text` the error
  Exit,        // from rank 0: end now, with status `number`
  StopWanted,  // to rank 0; `text` is the reason
  Hold,        // from rank 0: pass no further stopping point until StopAt
  Held,        // to rank 0: the sender has passed `number` points
  StopAt,      // from rank 0: stop at point `number`
};

// How a rank is doing.
struct Pulse {
  int64_t moves = 0;    // grows whenever the rank gets anywhere
  int64_t waiting = 0;  // 1 inside a collective
  int64_t peak_memory_bytes = 0;
  double tokens_per_s = 0;
};

// Longer text is cut when it is sent, and ends the connection when it is received.
inline constexpr size_t kLongestText = 16384;

struct Message {
  Kind kind = Kind::Beat;
  int64_t number = 0;
  Pulse pulse;
  std::string text;
};

}  // namespace shardtune::control
