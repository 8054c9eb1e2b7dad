#include "backend/cpu/parallel.h"

#include <algorithm>

#include "core/math.h"

namespace shardtune::cpu {

void parallel_for(int64_t count, int64_t work_each, const std::function<void(int64_t)>& body) {
  if (count < 2 || count * work_each < kThreadedWork) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  // Threads take turns as they finish, since calls may differ in cost, but not for every short row.
  const int64_t chunk = ceil_div(kThreadedWork / 8, work_each);
#pragma omp parallel for schedule(dynamic, chunk)
  for (int64_t i = 0; i < count; ++i) body(i);
}

void parallel_pieces(int64_t count, int64_t piece, int64_t work_each,
                     const std::function<void(int64_t, int64_t)>& body) {
  parallel_for(ceil_div(count, piece), std::min(piece, count) * work_each,
               [&](int64_t i) { body(i * piece, std::min(piece, count - (i * piece))); });
}

}  // namespace shardtune::cpu
