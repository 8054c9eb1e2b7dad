// DoRA, LoRA on an embedding, and a head's trained rows.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"
#include "quant/quantize.h"

namespace shardtune::cpu {

void CpuKernels::row_norms(const LinearPart& part, float* norms) {
  const Adapter& adapter = part.adapter;
  const int64_t rank = adapter.lora_rank;
  const int64_t cols = part.weight.layout.cols;
  parallel_for(part.weight.layout.rows, (rank + 2) * cols, [&](int64_t row) {
    thread_local std::vector<float> values;
    values.resize(cols);
    unpack_rows(part.weight, row, 1, values.data(), cols);
    for (int64_t k = 0; k < rank; ++k) {
      scale_and_add(adapter.a + (k * cols), adapter.scale * adapter.b[(row * rank) + k],
                    values.data(), values.data(), cols);
    }
    const double squares = std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0);
    norms[row] = static_cast<float>(std::sqrt(squares));
  });
}

void CpuKernels::rescale(const RescaleArgs& args) {
  const View z = view(args.in);
  const View y = view(args.out);
  parallel_for(y.rows, 4 * y.cols, [&](int64_t row) {
    for (int64_t col = 0; col < y.cols; ++col)
      y[row][col] = (z[row][col] * args.factor(col)) + args.shift(col);
  });
}

void CpuKernels::rescale_backward(const RescaleArgs& args) {
  const View dy = view(args.in);
  const View y = view(args.y);
  const View dz = view(args.out);
  // The sums run over rows, so threads share out the columns.
  parallel_pieces(dy.cols, Tile::kCols, 4 * dy.rows, [&](int64_t first, int64_t count) {
    std::array<float, Tile::kCols> sums{};
    for (int64_t row = 0; row < dy.rows; ++row) {
      for (int64_t col = first; col < first + count; ++col) {
        sums[col - first] += dy[row][col] * (y[row][col] - args.shift(col));
        dz[row][col] = dy[row][col] * args.factor(col);
      }
    }
    for (int64_t col = first; col < first + count; ++col)
      args.magnitude_grad[col] += args.gradient(col, sums[col - first]);
  });
}

void CpuKernels::embed_adapter(const EmbedAdapterArgs& args) {
  const Adapter& adapter = args.adapter;
  const int64_t rank = adapter.lora_rank;
  clear(view(args.thin));
  const View thin = view(args.thin).column_range(0, rank);
  for (int64_t row = 0; row < thin.rows; ++row) {
    scale_and_add(adapter.a + (args.ids[row] * rank),
                  args.row_scales == nullptr ? 1 : args.row_scales[row], nullptr, thin[row], rank);
  }
  multiply(plain(thin), transposed(contiguous(adapter.b, args.out.cols, rank)), Store::Add,
           view(args.out), adapter.scale);
}

void CpuKernels::swap_columns(const SwapColumnsArgs& args) {
  const View wide = view(args.wide);
  const View narrow = view(args.narrow);
  parallel_for(narrow.rows, 4 * narrow.cols, [&](int64_t row) {
    for (int64_t j = 0; j < narrow.cols; ++j) {
      const auto col = static_cast<int64_t>(args.columns[j]);
      const float entering = narrow[row][j] + (args.bias == nullptr ? 0 : args.bias[col]);
      narrow[row][j] = std::exchange(wide[row][col], entering);
    }
  });
}

}  // namespace shardtune::cpu
