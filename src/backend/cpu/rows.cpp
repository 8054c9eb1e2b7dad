// Kernels that move, add or rotate whole rows.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

// Rows of any length pass through the stack in runs of this many elements.
constexpr int64_t kRun = 256;
using Run = std::array<float, kRun>;

// out = scale * x + addend, for an x of any floating type.
void convert_and_add(const void* x, DType dtype, float scale, const float* addend, float* out,
                     int64_t count) {
  if (dtype == DType::F32) {
    scale_and_add(static_cast<const float*>(x), scale, addend, out, count);
    return;
  }
  Run run;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t length = std::min(kRun, count - first);
    to_float(static_cast<const std::byte*>(x) + (first * size_of(dtype)), dtype, length,
             run.data());
    scale_and_add(run.data(), scale, addend == nullptr ? nullptr : addend + first, out + first,
                  length);
  }
}

// Rotates the pairs [first, first + count) of every head in a row.
ST_VECTORIZED void rotate_heads(const float* x, float* out, int64_t cols, const RopeArgs& args,
                                int64_t first, int64_t count, const Run& cos, const Run& sin) {
  const int64_t half = args.pairs();
  for (int64_t start = first; start < cols; start += args.head_dim) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float low = x[start + i];
      const float high = x[start + half + i];
      out[start + i] = (low * cos[i]) - (high * sin[i]);
      out[start + half + i] = (high * cos[i]) + (low * sin[i]);
    }
  }
}

}  // namespace

void CpuKernels::add(Matrix x, float scale, Matrix addend, Matrix out) {
  const View base = view(addend);
  const View sum = view(out);
  parallel_for(sum.rows, sum.cols, [&](int64_t row) {
    convert_and_add(x.row_range(row, 1).data, x.dtype, scale, base[row], sum[row], sum.cols);
  });
}

void CpuKernels::pick_rows(Matrix x, const int32_t* indices, Matrix out) {
  const View from = view(x);
  const View to = view(out);
  parallel_for(to.rows, to.cols, [&](int64_t row) {
    if (indices[row] < 0) {
      std::fill_n(to[row], to.cols, 0.0F);
    } else {
      std::copy_n(from[indices[row]], to.cols, to[row]);
    }
  });
}

void CpuKernels::place_rows(Matrix x, const int32_t* indices, bool clear, Matrix out) {
  const View from = view(x);
  const View to = view(out);
  if (clear) cpu::clear(to);
  parallel_for(from.rows, to.cols, [&](int64_t row) {
    if (indices[row] >= 0) std::copy_n(from[row], to.cols, to[indices[row]]);
  });
}

void CpuKernels::scale_rows(Matrix x, const float* factors, Matrix out) {
  const View from = view(x);
  const View to = view(out);
  parallel_for(to.rows, to.cols, [&](int64_t row) {
    scale_and_add(from[row], factors[row], nullptr, to[row], to.cols);
  });
}

void CpuKernels::embed(const EmbedArgs& args) {
  const PackedLayout& table = args.table.layout;
  ST_ASSERT(table.format == Format::Dense);
  const View addend = view(args.addend);
  const View out = view(args.out);
  const int64_t row_bytes = table.cols * size_of(table.dtype);
  parallel_for(out.rows, out.cols, [&](int64_t row) {
    const int32_t id = args.ids[row];
    const float scale = args.row_scales == nullptr ? 1 : args.row_scales[row];
    convert_and_add(args.table.data + (std::max(id, 0) * row_bytes), table.dtype,
                    id < 0 ? 0 : scale, addend[row], out[row], out.cols);
  });
}

void CpuKernels::embed_backward(const int32_t* ids, const float* row_scales, int32_t frozen_id,
                                Matrix dy, float* table_grad) {
  const View grads = view(dy);
  // Ids repeat, so threads share out the columns.
  parallel_pieces(grads.cols, kRun, grads.rows, [&](int64_t first, int64_t count) {
    for (int64_t row = 0; row < grads.rows; ++row) {
      if (ids[row] == frozen_id) continue;
      float* sum = table_grad + (ids[row] * grads.cols) + first;
      const float scale = row_scales == nullptr ? 1 : row_scales[row];
      scale_and_add(grads[row] + first, scale, sum, sum, count);
    }
  });
}

void CpuKernels::rope(const RopeArgs& args) {
  const View q = view(args.q);
  const View k = view(args.k);
  const View q_out = view(args.q_out);
  const View k_out = view(args.k_out);
  const int64_t half = args.pairs();
  if (args.unturned > 0) {
    add(args.q, 1, {}, args.q_out);
    if (k) add(args.k, 1, {}, args.k_out);
  }
  const float sin_magnitude = args.inverse ? -args.magnitude : args.magnitude;
  parallel_for(q.rows, q.cols + k.cols + (32 * half), [&](int64_t row) {
    Run cos;
    Run sin;
    for (int64_t first = 0; first < half; first += kRun) {
      const int64_t count = std::min(kRun, half - first);
      for (int64_t i = 0; i < count; ++i) {
        const float angle =
            static_cast<float>(args.positions[row]) * args.frequencies_of(row)[first + i];
        cos[i] = std::cos(angle) * args.magnitude;
        sin[i] = std::sin(angle) * sin_magnitude;
      }
      rotate_heads(q[row], q_out[row], q.cols, args, first, count, cos, sin);
      if (k) rotate_heads(k[row], k_out[row], k.cols, args, first, count, cos, sin);
    }
  });
}

void CpuKernels::fill_normal(Matrix values, float deviation, uint64_t key) {
  parallel_pieces(values.rows * values.cols, kRun, 32, [&](int64_t first, int64_t count) {
    Run run;
    for (int64_t i = 0; i < count; ++i) run[i] = deviation * random_normal(key, first + i);
    from_float(run.data(), count, values.dtype,
               values.as<std::byte>() + (first * size_of(values.dtype)));
  });
}

}  // namespace shardtune::cpu
