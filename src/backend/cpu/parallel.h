#pragma once
// Spreading a loop over OpenMP's threads.

#include <cstdint>
#include <functional>

namespace shardtune::cpu {

// Below about this many simple operations, waking the threads costs more than it saves.
inline constexpr int64_t kThreadedWork = int64_t{1} << 18;

// Calls body(i) for each i in [0, count), in any order and on any thread. `work_each` is roughly
// the number of simple operations in one call. The body must not throw.
void parallel_for(int64_t count, int64_t work_each, const std::function<void(int64_t)>& body);

// Calls body(first, length) for the pieces of [0, count), all but the last `piece` long.
// `work_each` is for one element.
void parallel_pieces(int64_t count, int64_t piece, int64_t work_each,
                     const std::function<void(int64_t, int64_t)>& body);

}  // namespace shardtune::cpu
