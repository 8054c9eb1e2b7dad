#pragma once
// The gated delta rule on tensor cores, 64 tokens at a time. In a chunk whose state on entry is S,
// with rows of Q, K and V for tokens, and c the running sum of g:
//   G = exp(c_i - c_j) for j <= i, else 0       P = Q K^T . G
//   T = (I + beta K K^T . G, below the diagonal)^-1
//   U = T beta (V - e^c K S)
//   O = e^c Q S + P U                           S' = e^(c_last) S + (e^(c_last - c) K)^T U
// T and P do not depend on S, so all chunks find them at once (prepare.cu). Only the state and its
// gradient go from chunk to chunk (states.cu). Given those, the other gradients are independent
// again (gradients.cu). Smaller heads are padded with zeros, and no block needs over 64 KiB.

#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda::delta {

inline constexpr int kChunk = kDeltaChunk;
inline constexpr int kDim = kWidestDeltaHead;
inline constexpr int kThreads = 128;

using HeadTile = TileBytes<kChunk, kDim>;
using SquareTile = TileBytes<kChunk, kChunk>;

struct Problem {
  DeltaArgs args;
  DeltaGrads grads;
  DeltaScratch scratch;
};

// A chunk, in one value head.
template <typename T>
struct Chunk {
  const Problem& problem;
  int head;
  int slot;
  int first_row;
  int rows;  // at most kChunk, and not positive if there is no such chunk

  __device__ static int first_slot(const DeltaArgs& args, int segment) {
    return args.offsets[segment] / kChunk + segment;
  }
  __device__ static Chunk of_segment(const Problem& problem, int head, int segment, int index) {
    const int32_t* offsets = problem.args.offsets;
    const int first = offsets[segment] + index * kChunk;
    return {problem, head, first_slot(problem.args, segment) + index, first,
            min(kChunk, offsets[segment + 1] - first)};
  }
  __device__ static Chunk in_slot(const Problem& problem, int head, int slot) {
    int low = 0;
    for (auto high = static_cast<int>(problem.args.segments); high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_slot(problem.args, middle) <= slot ? low : high) = middle;
    }
    return of_segment(problem, head, low, slot - first_slot(problem.args, low));
  }

  __device__ const DeltaShape& shape() const { return problem.args.shape; }
  __device__ int entry() const { return slot * static_cast<int>(shape().value_heads) + head; }
  __device__ Rows<T> keys(const Matrix& matrix) const {
    return {matrix, first_row, rows, head / static_cast<int>(shape().group()),
            static_cast<int>(shape().key_dim)};
  }
  // Of a matrix that has keys for each value head.
  __device__ Rows<T> own_keys(const Matrix& matrix) const {
    return {matrix, first_row, rows, head, static_cast<int>(shape().key_dim)};
  }
  __device__ Rows<T> values(const Matrix& matrix) const {
    return {matrix, first_row, rows, head, static_cast<int>(shape().value_dim)};
  }
  __device__ Rows<T> square(const Matrix& matrix) const {
    return {matrix, entry() * kChunk, kChunk, 0, kChunk};
  }
  __device__ Rows<T> state(const Matrix& matrix) const {
    const auto height = static_cast<int>(shape().value_dim);
    return {matrix, entry() * height, height, 0, static_cast<int>(shape().key_dim)};
  }
  __device__ float* gates() const { return problem.scratch.gates + int64_t{entry()} * 2 * kChunk; }
  __device__ DeltaGates gates_of(int token) const {
    const DeltaArgs& args = problem.args;
    return {args, head, load_at(args.a, first_row + token, head),
            load_at(args.b, first_row + token, head)};
  }
};

// For each token of a chunk. Past its last one, g and beta are 0.
struct Gates {
  float c[kChunk];
  float beta[kChunk];
  float since_start[kChunk];  // e^c
  float until_end[kChunk];    // e^(c_last - c)

  // They are whole at the next barrier.
  __device__ void load(const float* stored) {
    const int i = threadIdx.x;
    if (i >= kChunk) return;
    c[i] = stored[i];
    beta[i] = stored[kChunk + i];
    since_start[i] = expf(stored[i]);
    until_end[i] = expf(stored[kChunk - 1] - stored[i]);
  }
  __device__ float whole_decay() const { return since_start[kChunk - 1]; }
  // G
  __device__ float between(int i, int j) const { return j <= i ? __expf(c[i] - c[j]) : 0; }
};

__device__ inline int warp_row() { return threadIdx.x / kWarp * 16; }
// Where a lane's element (r, c) stands in its warp's matrix.
__device__ inline int row_at(int r) { return lane_group() + 8 * r; }
__device__ inline int col_at(int c) { return 2 * lane_pair() + c / 2 * 8 + c % 2; }

// Calls body(word, row, col) for each pair of elements that a lane holds.
template <int kRows, int kCols, typename Body>
__device__ void for_each_word(Weights<kRows, kCols>& weights, Body body) {
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int k = 0; k < kCols / 16; ++k) {
      uint4& four = weights.at[m][k];
      body(four.x, row_at(2 * m), col_at(4 * k));
      body(four.y, row_at(2 * m + 1), col_at(4 * k));
      body(four.z, row_at(2 * m), col_at(4 * k + 2));
      body(four.w, row_at(2 * m + 1), col_at(4 * k + 2));
    }
  }
}

// A warp's matrix straight from global memory, with zeros where that has none.
template <int kRows, int kCols, typename T>
__device__ Weights<kRows, kCols> load_weights(const Rows<T>& from) {
  Weights<kRows, kCols> weights;
  for_each_word(weights, [&](uint32_t& word, int row, int col) {
    word = from.has(row, col) ? *reinterpret_cast<const uint32_t*>(from.at(row, col)) : 0;
  });
  return weights;
}

template <int kRows, int kCols, typename T>
__device__ void store_weights(Weights<kRows, kCols> weights, const Rows<T>& to) {
  for_each_word(weights, [&](uint32_t word, int row, int col) {
    if (to.has(row, col)) *reinterpret_cast<uint32_t*>(to.at(row, col)) = word;
  });
}

// Each element times factor(row, col).
template <typename T, int kRows, int kCols, typename Factor>
__device__ Weights<kRows, kCols> scaled(Weights<kRows, kCols> weights, Factor factor) {
  for_each_word(weights, [&](uint32_t& word, int row, int col) {
    const float2 pair = unpack_pair<T>(word);
    word = pack_pair<T>(pair.x * factor(row, col), pair.y * factor(row, col + 1));
  });
  return weights;
}

template <typename T, int kRows, int kCols>
__device__ Weights<kRows, kCols> rounded(Sums<kRows, kCols>& sums) {
  return sums.template map<T>([](float sum, int, int) { return sum; });
}

template <int kRows, int kCols>
__device__ Weights<kCols, kRows> transposed(const Weights<kRows, kCols>& weights) {
  const auto turn = [](uint32_t word) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return word;
  };
  Weights<kCols, kRows> turned;
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int k = 0; k < kCols / 16; ++k) {
      const uint4& four = weights.at[m][k];
      turned.at[k][m] = {turn(four.x), turn(four.z), turn(four.y), turn(four.w)};
    }
  }
  return turned;
}

// Runs Pass<T>::run(problem, shared) in each block.
template <template <typename> typename Pass, typename T>
__global__ __launch_bounds__(kThreads) void run_pass(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(128) std::byte room[];
  if constexpr (kHasTensorCoresFor<T>) {
    await_previous_kernel();
    Pass<T>::run(problem, *reinterpret_cast<typename Pass<T>::Shared*>(room));
  } else {
    __trap();
  }
}

template <template <typename> typename Pass>
void launch_pass(Stream stream, const Problem& problem, dim3 blocks) {
  with_half_type(problem.args.q.dtype, [&]<typename T>(T) {
    static_assert(sizeof(typename Pass<T>::Shared) < kTuringRoomKib * kKiB);
    launch(stream, run_pass<Pass, T>, {blocks, kThreads, sizeof(typename Pass<T>::Shared)},
           problem);
  });
}

// A block for each slot and value head.
inline dim3 every_chunk(const DeltaArgs& args) {
  return {blocks_for(delta_slots(args.q.rows, args.segments), 1),
          blocks_for(args.shape.value_heads, 1)};
}

// Fills in the gates, T and P.
void prepare_chunks(Stream stream, const Problem& problem);
// Writes `out`, or in the backward pass each chunk's S and U.
void carry_states(Stream stream, const Problem& problem);
// Writes each chunk's dS', and parks X = T^T dU in dv.
void carry_state_gradients(Stream stream, const Problem& problem);
// Finishes dv, da and db, and each value head's dq and dk.
void find_gradients(Stream stream, const Problem& problem);

}  // namespace shardtune::cuda::delta
