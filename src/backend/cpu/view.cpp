#include "backend/cpu/view.h"

#include <dnnl.h>
#include <omp.h>

#include <algorithm>

#include "backend/cpu/parallel.h"

namespace shardtune::cpu {

void multiply(Factor a, Factor b, Store store, View out, float scale) {
  const int64_t depth = a.transposed ? a.view.rows : a.view.cols;
  if (out.rows == 0 || out.cols == 0) return;
  if (depth == 0) {
    if (store == Store::Overwrite) clear(out);
    return;
  }

  // A product does about 16 multiply-adds in the time of one simple operation.
  const bool small = out.rows * out.cols * depth < 16 * kThreadedWork;
  const int threads = omp_get_max_threads();
  if (small) omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', out.rows, out.cols, depth,
                 scale, a.view.data, a.view.stride, b.view.data, b.view.stride,
                 store == Store::Add ? 1 : 0, out.data, out.stride);
  if (small) omp_set_num_threads(threads);
  if (status == dnnl_out_of_memory) fail("out of memory in a matrix product");
  ST_ASSERT(status == dnnl_success);
}

void clear(View out) {
  parallel_for(out.rows, out.cols, [&](int64_t row) { std::fill_n(out[row], out.cols, 0.0F); });
}

}  // namespace shardtune::cpu
