#include "backend/cuda/high_rank.h"

#include <algorithm>

namespace shardtune::cuda {
namespace {

constexpr int64_t kLeastHighRank = 48;
// A gradient sums over the rows, so a thin matrix can be rounded a band at a time.
constexpr int64_t kBandRows = 8192;

Matrix floats_at(const float* data, int64_t rows, int64_t cols) {
  return {const_cast<float*>(data), DType::F32, rows, cols, cols};
}

// The same contiguous elements in short rows, since `add` gives a long row only one block.
Matrix refolded(Matrix x) {
  constexpr int64_t kCols = kThinMultiple * kDenseRowMultiple;
  return {x.data, x.dtype, x.rows * x.cols / kCols, kCols, kCols};
}

// The adapters' A, one below the other, and a band of their thin matrix.
struct StackedScratch {
  Matrix stacked;
  Matrix band;
};

StackedScratch carve_stacked(Carver& carver, Matrix x, int64_t ranks, DType stacked_type) {
  return {carver.take_matrix(stacked_type, ranks, x.cols, x.cols),
          carver.take_matrix(x.dtype, kBandRows, ranks, ranks)};
}

// Holds B, and then a band of the thin matrix.
Matrix carve_for_b(Carver& carver, DType dtype, const LinearPart& part) {
  const int64_t ranks = part.adapter.lora_rank;
  return carver.take_matrix(dtype, std::max(kBandRows, part.weight.layout.rows), ranks, ranks);
}

// Calls body(adapter, its first thin column), for the parts that have one.
void for_each_adapter(LinearParts parts, const auto& body) {
  int64_t first = 0;
  for (const LinearPart& part : parts) {
    if (part.adapter.lora_rank > 0) body(part.adapter, first);
    first += part.adapter.lora_rank;
  }
}

// Calls body(the wide matrix's band, the thin one's rounded and scaled, whether it is the first).
void for_each_band(Stream stream, Matrix wide, Matrix thin, float scale, Matrix scratch,
                   const auto& body) {
  for (int64_t first = 0; first < wide.rows; first += kBandRows) {
    const int64_t rows = std::min(kBandRows, wide.rows - first);
    add(stream, thin.row_range(first, rows), scale, {}, scratch.row_range(0, rows));
    body(wide.row_range(first, rows), scratch.row_range(0, rows), first == 0);
  }
}

}  // namespace

bool ThinProducts::suits_library(Matrix wide, LinearParts parts) const {
  const auto is_high = [](const LinearPart& part) {
    return part.adapter.lora_rank >= kLeastHighRank;
  };
  const auto suits = [&](const LinearPart& part) {
    Carver sizes;
    carve_for_b(sizes, wide.dtype, part);
    return part.adapter.lora_rank % kThinMultiple == 0 && sizes.used() <= room_.bytes;
  };
  return wide.dtype != DType::F32 && wide.rows > 0 && wide.cols % kDenseRowMultiple == 0 &&
         std::ranges::any_of(parts, is_high) && std::ranges::all_of(parts, suits);
}

bool ThinProducts::suits_library_for_a(Matrix x, LinearParts parts, Matrix thin) const {
  const auto drops = [](const LinearPart& part) { return part.adapter.dropout.active(); };
  Carver sizes;
  carve_stacked(sizes, x, thin.cols, DType::F32);
  return suits_library(x, parts) && sizes.used() <= room_.bytes &&
         std::ranges::none_of(parts, drops);
}

void ThinProducts::lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin) {
  if (!suits_library_for_a(x, parts, thin)) return cuda::lora_down(stream, x, parts, thin);
  Carver carver(room_);
  const Matrix stacked = carve_stacked(carver, x, thin.cols, x.dtype).stacked;
  for_each_adapter(parts, [&](const Adapter& adapter, int64_t first) {
    const int64_t ranks = adapter.lora_rank;
    add(stream, refolded(floats_at(adapter.a, ranks, x.cols)), 1, {},
        refolded(stacked.row_range(first, ranks)));
  });
  multiplier_.multiply(stream, {.a = x, .b = stacked, .transpose_b = true, .out = thin});
}

void ThinProducts::lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin) {
  if (!suits_library_for_a(x, parts, d_thin))
    return cuda::lora_down_backward(stream, x, parts, d_thin);
  Carver carver(room_);
  const StackedScratch scratch = carve_stacked(carver, x, d_thin.cols, DType::F32);
  for_each_band(stream, x, d_thin, 1, scratch.band, [&](Matrix wide, Matrix band, bool is_first) {
    multiplier_.multiply(stream, {.a = band,
                                  .transpose_a = true,
                                  .b = wide,
                                  .out = scratch.stacked,
                                  .addend = is_first ? Matrix{} : scratch.stacked});
  });
  for_each_adapter(parts, [&](const Adapter& adapter, int64_t first) {
    const Matrix gradient = refolded(floats_at(adapter.a_grad, adapter.lora_rank, x.cols));
    add(stream, refolded(scratch.stacked.row_range(first, adapter.lora_rank)), 1, gradient,
        gradient);
  });
}

void ThinProducts::lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin,
                                    Matrix d_thin) {
  if (!suits_library(dy, parts)) return cuda::lora_up_backward(stream, dy, parts, thin, d_thin);
  int64_t first_col = 0;
  int64_t first_rank = 0;
  for (const LinearPart& part : parts) {
    const Adapter& adapter = part.adapter;
    const int64_t ranks = adapter.lora_rank;
    const Matrix own = dy.column_range(first_col, part.weight.layout.rows);
    first_col += own.cols;
    if (ranks == 0) continue;

    Carver carver(room_);
    const Matrix scratch = carve_for_b(carver, dy.dtype, part);
    const Matrix b = scratch.row_range(0, own.cols);
    add(stream, floats_at(adapter.b, own.cols, ranks), adapter.scale, {}, b);
    multiplier_.multiply(stream, {.a = own, .b = b, .out = d_thin.column_range(first_rank, ranks)});
    const Matrix gradient = floats_at(adapter.b_grad, own.cols, ranks);
    for_each_band(
        stream, own, thin.column_range(first_rank, ranks), adapter.scale, scratch,
        [&](Matrix wide, Matrix band, bool /*is_first*/) {
          multiplier_.multiply(
              stream,
              {.a = wide, .transpose_a = true, .b = band, .out = gradient, .addend = gradient});
        });
    first_rank += ranks;
  }
}

}  // namespace shardtune::cuda
