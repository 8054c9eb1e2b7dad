#pragma once
// Tiles of 16-bit rows in shared memory, and the two products that a warp forms from them:
//   scores  = owned * streamed^T
//   sums   += weights * streamed
// A lane's results of the first lie just where the second wants its weights, so scores never leave
// the registers.

#include "backend/cuda/tensor_core.cuh"

namespace shardtune::cuda {

// Up to `count` rows of one head, in global memory.
template <typename T>
struct Rows {
  T* start;
  int stride;
  int count;
  int cols;

  __device__ Rows(const Matrix& matrix, int first_row, int rows, int head, int head_dim)
      : start(element<T>(matrix, first_row, head * head_dim)),
        stride(static_cast<int>(matrix.stride)),
        count(rows),
        cols(head_dim) {}

  __device__ Rows from(int row, int col = 0) const {
    Rows rest = *this;
    rest.start += int64_t{row} * stride + col;
    rest.count -= row;
    rest.cols -= col;
    return rest;
  }
  __device__ bool has(int row, int col) const { return row < count && col < cols; }
  __device__ T* at(int row, int col) const { return start + (row * stride + col); }
};

template <int kRows, int kCols>
struct alignas(128) TileBytes {
  uint16_t elements[kRows * kCols];
};

// A 16-byte vector of a tile. Each row's vectors are permuted by its number, so that neither a row
// nor a column of them meets in one bank.
template <int kCols>
struct Place {
  static_assert(kCols % (8 * kVector) == 0);
  uint32_t address;

  template <int kRows>
  __device__ Place(TileBytes<kRows, kCols>& tile) : address(shared_address(&tile)) {}

  // The rows and vectors of two moves must add up without a carry in their three lowest bits.
  // Constant moves then cost no instructions, and at most eight registers.
  __device__ Place moved(int rows, int vectors) const {
    Place place = *this;
    place.address =
        (address ^ ((rows ^ vectors) & 7) * 16) + rows * kCols * 2 + (vectors & ~7) * 16;
    return place;
  }
  template <typename Word>
  __device__ Word* words() const {
    return static_cast<Word*>(__cvta_shared_to_generic(address));
  }
};

// A block's copy of rows into a tile, with zeros where it has none. The rows travel while the block
// works: straight to the tile from Ampere on, and before that into registers.
template <int kRows, int kCols, int kThreads>
class Fetch {
 public:
  static constexpr int kRowVectors = kCols / kVector;
  static constexpr int kRoundRows = kThreads / kRowVectors;
  static constexpr int kRounds = kRows / kRoundRows;
  static_assert(kRounds * kThreads == kRows * kRowVectors);

  template <typename T>
  __device__ void start(const Rows<T>& rows, Place<kCols> tile) {
    const int row = threadIdx.x / kRowVectors;
    const int vector = threadIdx.x % kRowVectors;
    const Rows<T> mine = rows.from(row, vector * kVector);
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const T* from = mine.at(i * kRoundRows, 0);
      if constexpr (kCopiesAsync) {
        copy_async(place(tile, i).address, from, mine.has(i * kRoundRows, 0));
      } else {
        held_[i] = load_or_zeros(from, mine.has(i * kRoundRows, 0));
      }
    }
  }

  // The same for rows from anywhere. from(round, row, col) gives a vector's address, or null for
  // zeros. A thread's row in each round is always the same.
  template <typename From>
  __device__ void gather(From from, Place<kCols> tile) {
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const void* vector = from(i, row_in(i), threadIdx.x % kRowVectors * kVector);
      if constexpr (kCopiesAsync) {
        copy_async(place(tile, i).address, vector, vector != nullptr);
      } else {
        held_[i] = load_or_zeros(vector, vector != nullptr);
      }
    }
  }
  __device__ static int row_in(int round) { return threadIdx.x / kRowVectors + round * kRoundRows; }

  // The tile is whole at the next barrier.
  __device__ void finish(Place<kCols> tile) {
    if constexpr (kCopiesAsync) {
      commit_copies();
      await_copies<0>();
    } else {
#pragma unroll
      for (int i = 0; i < kRounds; ++i) *place(tile, i).template words<uint4>() = held_[i];
    }
  }

 private:
  __device__ static Place<kCols> place(Place<kCols> tile, int round) {
    return tile.moved(threadIdx.x / kRowVectors, threadIdx.x % kRowVectors)
        .moved(round * kRoundRows, 0);
  }

  uint4 held_[kCopiesAsync ? 1 : kRounds];
};

// For kernels that leave it to other blocks to hide the wait. The tiles are whole after
// await_tiles().
template <int kThreads, typename T, int kRows, int kCols>
__device__ void copy_tile(const Rows<T>& rows, TileBytes<kRows, kCols>& tile) {
  Fetch<kRows, kCols, kThreads> fetch;
  fetch.start(rows, tile);
  if constexpr (!kCopiesAsync) fetch.finish(tile);
}

__device__ inline void await_tiles() {
  commit_copies();
  await_copies<0>();
  __syncthreads();
}

// A warp's matrix in 16 bits, as the left operand of a product.
template <int kRows, int kCols>
struct Weights {
  uint4 at[kRows / 16][kCols / 16];
};

// A warp's matrix in f32. Each lane holds kLaneRows x kLaneCols of it.
template <int kRows, int kCols>
struct Sums {
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kLaneCols = kCols / 4;
  float4 at[kRows / 16][kCols / 8];

  // Where a lane's element (r, c) stands, counted from its first, which is at (lane_group(),
  // 2 * lane_pair()).
  __device__ static constexpr int row_of(int r) { return 8 * r; }
  __device__ static constexpr int col_of(int c) { return c / 2 * 8 + c % 2; }

  __device__ float& operator()(int r, int c) {
    float4& four = at[r / 2][c / 2];
    return r % 2 == 0 ? (c % 2 == 0 ? four.x : four.y) : (c % 2 == 0 ? four.z : four.w);
  }

  // Calls body(element, r, c).
  template <typename Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (int c = 0; c < kLaneCols; ++c) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) body((*this)(r, c), r, c);
    }
  }

  // The results of value(element, r, c), rounded.
  template <typename T, typename Value>
  __device__ Weights<kRows, kCols> map(Value value) {
    const auto pair = [&](int r, int c) {
      return pack_pair<T>(value((*this)(r, c), r, c), value((*this)(r, c + 1), r, c + 1));
    };
    Weights<kRows, kCols> weights;
#pragma unroll
    for (int c = 0; c < kLaneCols; c += 4) {
#pragma unroll
      for (int r = 0; r < kLaneRows; r += 2)
        weights.at[r / 2][c / 4] = {pair(r, c), pair(r + 1, c), pair(r, c + 2), pair(r + 1, c + 2)};
    }
    return weights;
  }
};

// A lane's element (r, c), numbered as in Sums.
template <typename T, int kRows, int kCols>
__device__ float weight_at(const Weights<kRows, kCols>& weights, int r, int c) {
  const uint4& four = weights.at[r / 2][c / 4];
  const float2 pair =
      unpack_pair<T>(c % 4 < 2 ? (r % 2 == 0 ? four.x : four.y) : (r % 2 == 0 ? four.z : four.w));
  return c % 2 == 0 ? pair.x : pair.y;
}

// A warp's kRows x 16 from a tile. With kTransposed, the tile holds it as 16 x kRows.
template <int kRows, bool kTransposed = false, int kDim>
__device__ Weights<kRows, 16> weights_in(Place<kDim> tile) {
  const int lane = lane_index();
  tile = kTransposed ? tile.moved(lane % 8 + lane / 16 * 8, lane / 8 % 2)
                     : tile.moved(lane % 16, lane / 16);
  Weights<kRows, 16> weights;
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
    const Place<kDim> place = kTransposed ? tile.moved(0, 2 * m) : tile.moved(16 * m, 0);
    weights.at[m][0] = load_fragments<kTransposed>(place.address);
  }
  return weights;
}

// scores += weights * streamed^T
template <typename T, int kRows, int kStep, int kCols, int kDim>
__device__ void add_row_products(Sums<kRows, kStep>& scores, const Weights<kRows, kCols>& weights,
                                 Place<kDim> streamed) {
  streamed = streamed.moved(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
#pragma unroll
  for (int k = 0; k < kCols / 16; ++k) {
#pragma unroll
    for (int n = 0; n < kStep / 16; ++n) {
      const uint4 b = load_fragments<false>(streamed.moved(16 * n, 2 * k).address);
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) {
        mma<T>(scores.at[m][2 * n], weights.at[m][k], {b.x, b.y});
        mma<T>(scores.at[m][2 * n + 1], weights.at[m][k], {b.z, b.w});
      }
    }
  }
}

template <typename T, int kRows, int kStep, int kDim>
__device__ void multiply_rows(Sums<kRows, kStep>& scores, Place<kDim> owned, Place<kDim> streamed) {
  scores = {};
#pragma unroll
  for (int k = 0; k < kDim / 16; ++k)
    add_row_products<T>(scores, weights_in<kRows>(owned.moved(0, 2 * k)), streamed.moved(0, 2 * k));
}

template <typename T, int kRows, int kCols, int kStep, int kDim>
__device__ void add_weighted_rows(Sums<kRows, kCols>& sums, const Weights<kRows, kStep>& weights,
                                  Place<kDim> streamed) {
  streamed = streamed.moved(lane_index() % 16, lane_index() / 16);
#pragma unroll
  for (int k = 0; k < kStep / 16; ++k) {
#pragma unroll
    for (int n = 0; n < kCols / 16; ++n) {
      const uint4 b = load_fragments<true>(streamed.moved(16 * k, 2 * n).address);
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) {
        mma<T>(sums.at[m][2 * n], weights.at[m][k], {b.x, b.y});
        mma<T>(sums.at[m][2 * n + 1], weights.at[m][k], {b.z, b.w});
      }
    }
  }
}

// Stores sums(r, c) * factor(r). They pass through `spare`, rows of a tile that only this warp
// uses, so as to leave in whole lines.
template <typename T, int kRows, int kCols, int kDim, typename Factor>
__device__ void store_rows(Sums<kRows, kCols>& sums, Factor factor, Place<kDim> spare,
                           const Rows<T>& to) {
  const Place<kDim> mine = spare.moved(lane_group(), 0);
  __syncwarp();
#pragma unroll
  for (int r = 0; r < sums.kLaneRows; ++r) {
    const float by = factor(r);
#pragma unroll
    for (int c = 0; c < sums.kLaneCols; c += 2) {
      mine.moved(8 * r, c / 2).template words<uint32_t>()[lane_pair()] =
          pack_pair<T>(sums(r, c) * by, sums(r, c + 1) * by);
    }
  }
  __syncwarp();
  constexpr int kRowVectors = kCols / kVector;
  constexpr int kRoundRows = kWarp / kRowVectors;
  const int first_row = lane_index() / kRowVectors;
  const int vector = lane_index() % kRowVectors;
  const Rows<T> rest = to.from(first_row, vector * kVector);
#pragma unroll
  for (int row = 0; row < kRows; row += kRoundRows) {
    const uint4 x = *spare.moved(first_row, vector).moved(row, 0).template words<uint4>();
    if (rest.has(row, 0)) *reinterpret_cast<uint4*>(rest.at(row, 0)) = x;
  }
}

}  // namespace shardtune::cuda
