// LoRA's products with a stored matrix.

#include "backend/cuda/plain_thin_product.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

struct Stored {
  static constexpr int kWarps = 8;
  static constexpr int kStages = 4;
  static constexpr bool kComputes = false;
  Matrix inputs[1];

  __device__ float at(int64_t row, int col) const { return *element<float>(inputs[0], row, col); }
};

template <bool kProject, bool kAccumulate>
void pass_over(Stream stream, Matrix x, const std::vector<ThinTile>& tiles, Matrix thin_in,
               Matrix thin_out) {
  ST_ASSERT(starts_on_vectors(x));
  if (tiles.empty()) return;
  if (x.dtype == DType::F32)
    return run_plain_thin_pass(stream, tiles, Stored{{x}}, thin_in, thin_out);
  // As many as fit in the registers.
  constexpr int kMostTiles = kProject && kAccumulate ? 1 : 3;
  with_half_type(x.dtype, [&]<typename T>(T) {
    const auto run = [&]<int kTiles>() {
      run_thin_pass<T, std::min(kTiles, kMostTiles), kProject, kAccumulate>(
          stream, tiles, Stored{{x}}, thin_in, thin_out);
    };
    switch (tiles_per_job(tiles, kMostTiles)) {
      case 3:
        return run.template operator()<3>();
      case 2:
        return run.template operator()<2>();
      default:
        return run.template operator()<1>();
    }
  });
}

constexpr int kMaskedThreads = 128;
constexpr int kMaskedRows = 4;

struct MaskedTerms {
  Adapter adapters[kMostParts];
  int thin_cols[kMostParts];
  int count = 0;
};

// A thread takes eight columns of a few rows, which share its loads of A.
template <typename T>
__global__ void add_masked_terms(const __grid_constant__ MaskedTerms terms, Matrix d_thin,
                                 Matrix dx) {
  await_previous_kernel();
  const int64_t first_row = int64_t{blockIdx.x} * kMaskedRows;
  const int col = (blockIdx.y * kMaskedThreads + threadIdx.x) * kVector;
  if (col >= dx.cols) return;
  const auto row_at = [&](int r) { return min(first_row + r, dx.rows - 1); };
  Floats8 total[kMaskedRows];
#pragma unroll
  for (int r = 0; r < kMaskedRows; ++r) total[r] = load8(element<T>(dx, row_at(r), col));

  for (int index = 0; index < terms.count; ++index) {
    const Adapter& adapter = terms.adapters[index];
    Floats8 term[kMaskedRows] = {};
    for (int rank = 0; rank < adapter.lora_rank; ++rank) {
      const Floats8 a = load8(adapter.a + rank * dx.cols + col);
#pragma unroll
      for (int r = 0; r < kMaskedRows; ++r) {
        const float u = *element<float>(d_thin, row_at(r), terms.thin_cols[index] + rank);
#pragma unroll
        for (int i = 0; i < kVector; ++i) term[r].at[i] += u * a.at[i];
      }
    }
    const float gain = adapter.dropout.gain();
#pragma unroll
    for (int r = 0; r < kMaskedRows; ++r) {
      const uint32_t key = adapter.dropout.key_of_row(row_at(r));
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        total[r].at[i] += adapter.dropout.keeps(key, col + i) ? term[r].at[i] * gain : 0;
    }
  }
#pragma unroll
  for (int r = 0; r < kMaskedRows; ++r) {
    if (first_row + r < dx.rows) store8(element<T>(dx, first_row + r, col), total[r]);
  }
}

}  // namespace

void lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin) {
  pass_over<true, false>(stream, x, tiles_of_a(parts), {}, thin);
}

void lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) {
  pass_over<true, true>(stream, dy, tiles_of_b(parts), thin, d_thin);
}

void lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin) {
  pass_over<false, true>(stream, x, tiles_of_a(parts), d_thin, {});
}

void add_masked_lora(Stream stream, LinearParts parts, Matrix d_thin, Matrix dx) {
  MaskedTerms terms;
  int thin_col = 0;
  for (const LinearPart& part : parts) {
    if (part.adapter.lora_rank > 0 && part.adapter.dropout.active()) {
      terms.adapters[terms.count] = part.adapter;
      terms.thin_cols[terms.count++] = thin_col;
    }
    thin_col += static_cast<int>(thin_width(part.adapter.lora_rank));
  }
  if (terms.count == 0) return;
  const Grid grid{{blocks_for(dx.rows, kMaskedRows), blocks_for(dx.cols, kMaskedThreads * kVector)},
                  kMaskedThreads};
  with_type(dx.dtype,
            [&]<typename T>(T) { launch(stream, add_masked_terms<T>, grid, terms, d_thin, dx); });
}

}  // namespace shardtune::cuda
