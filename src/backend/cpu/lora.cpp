// LoRA's thin products. With dropout, the wide side passes through a tile, where it is masked.

#include "backend/cpu/lora.h"

#include <algorithm>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"

namespace shardtune::cpu {
namespace {

static_assert(Tile::kCols % 2 == 0, "a tile must start on a pair of dropout draws");

// Applies dropout to the tile that starts at (first_row, first_column).
ST_VECTORIZED void mask(Dropout dropout, int64_t first_row, int64_t first_column, View tile) {
  const float gain = dropout.gain();
  const uint32_t threshold = dropout.threshold();
  const auto first_pair = static_cast<uint32_t>(first_column / 2);
  const auto pairs = static_cast<int32_t>(tile.cols / 2);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const uint32_t key = dropout.key_of_row(first_row + row);
    float* x = tile[row];
#pragma omp simd
    for (int32_t pair = 0; pair < pairs; ++pair) {
      const uint32_t draws = Dropout::draws(key, first_pair + pair);
      x[2L * pair] *= (draws & 0xffff) >= threshold ? gain : 0;
      x[(2L * pair) + 1] *= (draws >> 16) >= threshold ? gain : 0;
    }
    if (tile.cols % 2 != 0) {
      x[tile.cols - 1] *= dropout.keeps(key, first_column + tile.cols - 1) ? gain : 0;
    }
  }
}

void copy_tile(View x, int64_t row, int64_t column, View tile) {
  for (int64_t i = 0; i < tile.rows; ++i) std::copy_n(x[row + i] + column, tile.cols, tile[i]);
}

// Calls visit(row, column, tile) for each tile of a matrix. One thread has a whole band of rows.
void for_each_tile(int64_t rows, int64_t cols,
                   const std::function<void(int64_t, int64_t, View)>& visit) {
  parallel_pieces(rows, Tile::kRows, 4 * cols, [&](int64_t row, int64_t height) {
    Tile tile;
    for (int64_t column = 0; column < cols; column += Tile::kCols) {
      visit(row, column, tile.corner(height, std::min(Tile::kCols, cols - column)));
    }
  });
}

}  // namespace

void add_down_grad(const Adapter& adapter, View d_thin, int64_t in_features, const TileSource& x) {
  const View a_grad = contiguous(adapter.a_grad, adapter.lora_rank, in_features);
  // The sum runs over rows, so threads share out the columns.
  parallel_pieces(in_features, Tile::kCols, 4 * d_thin.rows, [&](int64_t column, int64_t width) {
    Tile scratch;
    for (int64_t row = 0; row < d_thin.rows; row += Tile::kRows) {
      const View tile = scratch.corner(std::min(Tile::kRows, d_thin.rows - row), width);
      x(row, column, tile);
      if (adapter.dropout.active()) mask(adapter.dropout, row, column, tile);
      multiply(transposed(d_thin.row_range(row, tile.rows)), plain(tile), Store::Add,
               a_grad.column_range(column, width));
    }
  });
}

void add_input_grad(const Adapter& adapter, View d_thin, View dx) {
  const View a = contiguous(adapter.a, adapter.lora_rank, dx.cols);
  if (!adapter.dropout.active()) {
    multiply(plain(d_thin), plain(a), Store::Add, dx);
    return;
  }
  for_each_tile(dx.rows, dx.cols, [&](int64_t row, int64_t column, View tile) {
    multiply(plain(d_thin.row_range(row, tile.rows)), plain(a.column_range(column, tile.cols)),
             Store::Overwrite, tile);
    mask(adapter.dropout, row, column, tile);
    for (int64_t i = 0; i < tile.rows; ++i) {
      float* sum = dx[row + i] + column;
      scale_and_add(tile[i], 1, sum, sum, tile.cols);
    }
  });
}

void CpuKernels::drop(Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out) {
  add(x, 1, {}, out);
  parallel_for(out.rows, 4 * out.cols, [&](int64_t row) {
    mask(dropout, key_rows != nullptr ? key_rows[row] : row, 0, view(out).row_range(row, 1));
  });
}

void CpuKernels::lora_down(Matrix x, LinearParts parts, Matrix thin) {
  const View input = view(x);
  clear(view(thin));
  for_each_part(parts, {}, view(thin), [&](const LinearPart& part, View /*wide*/, View out) {
    const Adapter& adapter = part.adapter;
    if (adapter.lora_rank == 0) return;
    const View a = contiguous(adapter.a, adapter.lora_rank, x.cols);
    if (!adapter.dropout.active()) {
      multiply(plain(input), transposed(a), Store::Add, out);
      return;
    }
    for_each_tile(x.rows, x.cols, [&](int64_t row, int64_t column, View tile) {
      copy_tile(input, row, column, tile);
      mask(adapter.dropout, row, column, tile);
      multiply(plain(tile), transposed(a.column_range(column, tile.cols)), Store::Add,
               out.row_range(row, tile.rows));
    });
  });
}

void CpuKernels::lora_up_backward(Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) {
  clear(view(d_thin));
  for_each_part(parts, view(dy), view(d_thin), [](const LinearPart& part, View grad, View out) {
    const View b = contiguous(part.adapter.b, grad.cols, out.cols);
    multiply(plain(grad), plain(b), Store::Add, out, part.adapter.scale);
  });
  for_each_part(parts, view(dy), view(thin), [](const LinearPart& part, View grad, View down) {
    const View b_grad = contiguous(part.adapter.b_grad, grad.cols, down.cols);
    multiply(transposed(grad), plain(down), Store::Add, b_grad, part.adapter.scale);
  });
}

void CpuKernels::lora_down_backward(Matrix x, LinearParts parts, Matrix d_thin) {
  const View input = view(x);
  for_each_part(parts, {}, view(d_thin), [&](const LinearPart& part, View /*wide*/, View grad) {
    const Adapter& adapter = part.adapter;
    if (adapter.lora_rank == 0) return;
    if (adapter.dropout.active()) {
      add_down_grad(adapter, grad, x.cols, [&](int64_t row, int64_t column, View tile) {
        copy_tile(input, row, column, tile);
      });
    } else {
      multiply(transposed(grad), plain(input), Store::Add,
               contiguous(adapter.a_grad, adapter.lora_rank, x.cols));
    }
  });
}

}  // namespace shardtune::cpu
