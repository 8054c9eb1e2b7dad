#pragma once
// What differs between NVIDIA's generations. Plain C++: `plan` needs it in a build without CUDA.

#include <cstdint>

#include "core/math.h"

namespace shardtune::cuda {

// Compute capabilities.
inline constexpr int kTuring = 75;
inline constexpr int kAmpere = 80;
inline constexpr int kHopper = 90;
inline constexpr int kConsumerBlackwell = 120;

// The shared memory that a block may ask for.
inline constexpr int kTuringRoomKib = 64;
inline constexpr int kConsumerRoomKib = 99;  // also the A10, L4 and L40S
inline constexpr int kA100RoomKib = 163;
inline constexpr int kHopperRoomKib = 227;  // also the B200

// The room that code compiled for `code_version` counts on, on a card that has `shared_bytes`.
// Only Ampere's code runs on cards of two sizes.
constexpr int room_kib_for(int code_version, int64_t shared_bytes) {
  if (code_version < kAmpere) return kTuringRoomKib;
  if (code_version < kHopper)
    return shared_bytes < kA100RoomKib * kKiB ? kConsumerRoomKib : kA100RoomKib;
  return code_version < kConsumerBlackwell ? kHopperRoomKib : kConsumerRoomKib;
}

}  // namespace shardtune::cuda
