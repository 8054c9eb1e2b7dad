#pragma once
// How much this process has read of data files and of their tokenized form. Only rank 0 should read
// much before the first step.

#include <atomic>
#include <cstdint>

namespace shardtune::data {

inline std::atomic<int64_t> bytes_read = 0;

inline void note_read(int64_t bytes) { bytes_read.fetch_add(bytes, std::memory_order_relaxed); }

}  // namespace shardtune::data
