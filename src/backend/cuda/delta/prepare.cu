// What a chunk can find without its state. chunk.cuh has the symbols.

#include "backend/cuda/delta/chunk.cuh"

namespace shardtune::cuda::delta {
namespace {

template <typename T>
struct Prepare {
  struct Shared {
    HeadTile q, k;
    // The padding spreads a warp's rows over the banks.
    alignas(16) float lower[kChunk][kChunk + 8];
    float g[kChunk];
    Gates gates;
  };

  __device__ static void find_gates(const Chunk<T>& chunk, Shared& shared) {
    const int i = threadIdx.x;
    if (i < kChunk) {
      const DeltaGates own = chunk.gates_of(min(i, chunk.rows - 1));
      shared.g[i] = i < chunk.rows ? own.g : 0;
      chunk.gates()[kChunk + i] = shared.gates.beta[i] = i < chunk.rows ? own.beta : 0;
    }
    __syncthreads();
    if (i >= kChunk) return;
    float c = 0;
    for (int j = 0; j <= i; ++j) c += shared.g[j];
    chunk.gates()[i] = shared.gates.c[i] = c;
  }

  // A thread finds a column by forward substitution, in f32.
  __device__ static void invert(const Shared& shared, const Rows<T>& to) {
    const int j = threadIdx.x;
    float column[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      float sums[2] = {i == j ? 1.0F : 0.0F, 0};
#pragma unroll
      for (int m = 0; m < i; ++m) sums[m % 2] -= shared.lower[i][m] * column[m];
      column[i] = sums[0] + sums[1];
      *to.at(i, j) = static_cast<T>(column[i]);
    }
  }

  __device__ static void run(const Problem& problem, Shared& shared) {
    const auto chunk = Chunk<T>::in_slot(problem, blockIdx.y, blockIdx.x);
    if (chunk.rows <= 0) return;
    copy_tile<kThreads>(chunk.keys(problem.args.q), shared.q);
    copy_tile<kThreads>(chunk.keys(problem.args.k), shared.k);
    find_gates(chunk, shared);
    await_tiles();

    const Gates& gates = shared.gates;
    Sums<16, kChunk> sums;
    multiply_rows<T>(sums, Place(shared.q).moved(warp_row(), 0), Place(shared.k));
    store_weights(sums.template map<T>([&](float score, int r, int c) {
      return score * gates.between(warp_row() + row_at(r), col_at(c));
    }),
                  chunk.square(problem.scratch.scores).from(warp_row()));
    multiply_rows<T>(sums, Place(shared.k).moved(warp_row(), 0), Place(shared.k));
    sums.for_each([&](float product, int r, int c) {
      const int i = warp_row() + row_at(r);
      shared.lower[i][col_at(c)] = gates.beta[i] * product * gates.between(i, col_at(c));
    });
    __syncthreads();
    if (threadIdx.x < kChunk) invert(shared, chunk.square(problem.scratch.inverses));
  }
};

}  // namespace

void prepare_chunks(Stream stream, const Problem& problem) {
  launch_pass<Prepare>(stream, problem, every_chunk(problem.args));
}

}  // namespace shardtune::cuda::delta
