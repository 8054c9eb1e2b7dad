// Kernels that move or add whole rows. A block takes a row, or several narrow ones, 16 bytes a
// thread.

#include <algorithm>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRowsPerColumnSum = 64;

// Rows of x, chosen by `from_rows`, go to the rows of `out` that `to_rows` names. Both are
// optional. A negative source gives zeros; a negative destination, nothing.
struct RowMove {
  Matrix x;
  const int32_t* from_rows = nullptr;
  const float* row_scales = nullptr;
  float scale = 1;
  Matrix addend;
  const int32_t* to_rows = nullptr;
  Matrix out;
};

template <typename T>
__global__ void move_rows(RowMove move, int64_t rows) {
  await_previous_kernel();
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  const int64_t from = move.from_rows ? move.from_rows[row] : row;
  const int64_t to = move.to_rows ? move.to_rows[row] : row;
  if (to < 0) return;
  const float scale = move.row_scales ? move.row_scales[row] : move.scale;
  for (int64_t col = threadIdx.x * kVector; col < move.out.cols; col += blockDim.x * kVector) {
    Floats8 x{};
    if (from >= 0 && move.x.data)
      x = load8_any(move.x.data, move.x.dtype, from * move.x.stride + col);
    const Floats8 addend = move.addend.data ? load8(element<T>(move.addend, row, col)) : Floats8{};
#pragma unroll
    for (int i = 0; i < kVector; ++i) x.at[i] = x.at[i] * scale + addend.at[i];
    store8(element<T>(move.out, to, col), x);
  }
}

__global__ void add_unaligned(Matrix x, float scale, Matrix addend, Matrix out) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  for (int64_t col = threadIdx.x; col < out.cols; col += kThreads) {
    store_at(out, row, col,
             load_at(x, row, col) * scale + (addend.data ? load_at(addend, row, col) : 0));
  }
}

__global__ void pick_words(Matrix x, const int32_t* indices, Matrix out) {
  await_previous_kernel();
  const int64_t row = thread_index() / out.cols;
  const int64_t col = thread_index() % out.cols;
  if (row >= out.rows) return;
  *element<uint32_t>(out, row, col) =
      indices[row] < 0 ? 0 : *element<uint32_t>(x, indices[row], col);
}

__global__ void scatter_add_rows(const int32_t* ids, const float* row_scales, int32_t frozen_id,
                                 Matrix dy, float* table_grad) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  if (ids[row] == frozen_id) return;
  const float scale = row_scales ? row_scales[row] : 1;
  for (int64_t col = threadIdx.x; col < dy.cols; col += kThreads) {
    atomicAdd(table_grad + ids[row] * dy.cols + col, load_at(dy, row, col) * scale);
  }
}

__global__ void sum_columns(Matrix x, float* sums) {
  await_previous_kernel();
  const int64_t first = int64_t{blockIdx.x} * kRowsPerColumnSum;
  const int64_t col = blockIdx.y * kThreads + threadIdx.x;
  if (col >= x.cols) return;
  float sum = 0;
  for (int64_t row = first; row < min(x.rows, first + kRowsPerColumnSum); ++row)
    sum += load_at(x, row, col);
  atomicAdd(sums + col, sum);
}

void run(Stream stream, int64_t rows, const RowMove& move) {
  ST_ASSERT(is_whole_vectors(move.x) && is_whole_vectors(move.addend) &&
            is_whole_vectors(move.out));
  const unsigned across = std::clamp<unsigned>(blocks_for(move.out.cols, kVector), 1, kThreads);
  const unsigned down = kThreads / across;
  with_type(move.out.dtype, [&]<typename T>(T) {
    launch(stream, move_rows<T>, {blocks_for(rows, down), {across, down}}, move, rows);
  });
}

}  // namespace

void add(Stream stream, Matrix x, float scale, Matrix addend, Matrix out) {
  if (is_whole_vectors(x) && is_whole_vectors(addend) && is_whole_vectors(out) &&
      (!addend || addend.dtype == out.dtype)) {
    return run(stream, out.rows, {.x = x, .scale = scale, .addend = addend, .out = out});
  }
  launch(stream, add_unaligned, {blocks_for(out.rows, 1), kThreads}, x, scale, addend, out);
}

void clear(Stream stream, Matrix x) { run(stream, x.rows, {.out = x}); }

void pick_rows(Stream stream, Matrix x, const int32_t* indices, Matrix out) {
  if (x.dtype == DType::F32 && out.dtype == DType::F32)
    return launch(stream, pick_words, {blocks_for(out.rows * out.cols, kThreads), kThreads}, x,
                  indices, out);
  run(stream, out.rows, {.x = x, .from_rows = indices, .out = out});
}

void place_rows(Stream stream, Matrix x, const int32_t* indices, bool clear_first, Matrix out) {
  if (clear_first) clear(stream, out);
  run(stream, x.rows, {.x = x, .to_rows = indices, .out = out});
}

void scale_rows(Stream stream, Matrix x, const float* factors, Matrix out) {
  run(stream, out.rows, {.x = x, .row_scales = factors, .out = out});
}

void embed(Stream stream, const EmbedArgs& args) {
  const PackedLayout& layout = args.table.layout;
  const Matrix table{const_cast<std::byte*>(args.table.data), layout.dtype, layout.rows,
                     layout.cols, layout.cols};
  run(stream, args.out.rows,
      {.x = table,
       .from_rows = args.ids,
       .row_scales = args.row_scales,
       .addend = args.addend,
       .out = args.out});
}

void embed_backward(Stream stream, const int32_t* ids, const float* row_scales, int32_t frozen_id,
                    Matrix dy, float* table_grad) {
  launch(stream, scatter_add_rows, {blocks_for(dy.rows, 1), kThreads}, ids, row_scales, frozen_id,
         dy, table_grad);
}

void add_column_sums(Stream stream, Matrix x, float* sums) {
  launch(stream, sum_columns,
         {{blocks_for(x.rows, kRowsPerColumnSum), blocks_for(x.cols, kThreads)}, kThreads}, x,
         sums);
}

}  // namespace shardtune::cuda
