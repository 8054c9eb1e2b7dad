// LoRA's products with a stored matrix.

#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

template <typename T>
struct Stored {
  enum { kStepsAhead = 2 };
  using Loaded = Packed8<T>;
  Matrix x;

  __device__ Loaded load(int64_t row, int col) const {
    return load_packed(element<T>(x, row, col));
  }
  __device__ Packed8<T> finish(const Loaded& loaded, int64_t, int) const { return loaded; }
  __device__ float at(int64_t row, int col) const {
    return static_cast<float>(*element<T>(x, row, col));
  }
};

template <bool kProject, bool kAccumulate>
void pass_over(Stream stream, Matrix x, const std::vector<ThinJob>& jobs, Matrix thin_in,
               Matrix thin_out) {
  ST_ASSERT(starts_on_vectors(x));
  with_type(x.dtype, [&]<typename T>(T) {
    run_thin_pass<T, kProject, kAccumulate>(stream, jobs, Stored<T>{x}, thin_in, thin_out);
  });
}

// Cuts a job for a whole adapter into tiles of ranks.
void append_tiles(ThinJob job, int64_t lora_rank, std::vector<ThinJob>& jobs) {
  for (int64_t left = lora_rank; left > 0; left -= kThinMultiple) {
    job.ranks = static_cast<int>(std::min(left, kThinMultiple));
    jobs.push_back(job);
    job.thin_col += kThinMultiple;
    job.factor += kThinMultiple * job.rank_step;
    if (job.factor_grad != nullptr) job.factor_grad += kThinMultiple * job.rank_step;
  }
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

std::vector<ThinJob> jobs_for_a(LinearParts parts) {
  std::vector<ThinJob> jobs;
  for (const auto& [weight, bias, adapter] : parts) {
    const int in = static_cast<int>(weight.layout.cols);
    const int thin_col = static_cast<int>(jobs.size() * kThinMultiple);
    append_tiles({0, in, thin_col, 0, adapter.a, adapter.a_grad, 1, in, adapter.dropout.gain(),
                  adapter.dropout},
                 adapter.lora_rank, jobs);
  }
  return jobs;
}

std::vector<ThinJob> jobs_for_b(LinearParts parts) {
  std::vector<ThinJob> jobs;
  int first_col = 0;
  for (const auto& [weight, bias, adapter] : parts) {
    ST_ASSERT(first_col % kVector == 0);
    const int out = static_cast<int>(weight.layout.rows);
    const int thin_col = static_cast<int>(jobs.size() * kThinMultiple);
    append_tiles({first_col, out, thin_col, 0, adapter.b, adapter.b_grad,
                  static_cast<int>(adapter.lora_rank), 1, adapter.scale},
                 adapter.lora_rank, jobs);
    first_col += out;
  }
  return jobs;
}

void lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin) {
  pass_over<true, false>(stream, x, jobs_for_a(parts), {}, thin);
}

void lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) {
  pass_over<true, true>(stream, dy, jobs_for_b(parts), thin, d_thin);
}

void lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin) {
  pass_over<false, true>(stream, x, jobs_for_a(parts), d_thin, {});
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
