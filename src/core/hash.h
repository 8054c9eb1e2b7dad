#pragma once
// Fingerprints and checksums: XXH3, 64 bits. They detect accidents, not forgery.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace shardtune {

// Pass one result as the next call's seed to hash several pieces.
uint64_t hash_bytes(const void* data, size_t bytes, uint64_t seed = 0);

inline uint64_t hash_text(std::string_view text, uint64_t seed = 0) {
  return hash_bytes(text.data(), text.size(), seed);
}

}  // namespace shardtune
