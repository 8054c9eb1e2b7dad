#pragma once
// A linear on the few rows of a decoding step, where unpacking would take far longer than the
// product. Weights go from their packed bytes through registers to the tensor cores.
//
// A few rows have too few outputs to fill a card, so the sum is split over blocks. One kernel
// leaves each split's share of x * W^T and of x * A^T. A second adds the shares up in a fixed
// order, with LoRA's term, the bias and the addend. Both read weights while the kernel before them
// still runs, since a step of decoding writes none.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda::few_rows {

struct Part {
  int features;
  int first_col;  // of the output
  int first_share_col;
  int first_rank_block;
  const float* bias;
  Adapter adapter;
  int first_block;
};

struct Problem {
  Matrix x;
  Matrix addend;
  Matrix out;
  Part parts[kMostParts];
  int part_count;
  int rank_blocks;
  // [splits, rows, share_stride]. Each part has its columns, and then each block of ranks.
  float* shares;
  int share_stride;
  int share_cols_of_parts;

  // multiply() chooses these, and each part's first block.
  int block_features;
  int feature_blocks;
  int splits;
  int split_cols;

  __device__ int part_of(int place, int Part::*first) const {
    int index = 0;
#pragma unroll
    for (int later = 1; later < kMostParts; ++later)
      index += later < part_count && parts[later].*first <= place;
    return index;
  }
  __device__ int col_of_ranks(int rank_block) const {
    return share_cols_of_parts + rank_block * kThinMultiple;
  }
};

// The parts must all be four-bit, all affine or all dense.
void multiply(Stream stream, Problem& problem, LinearParts parts, int64_t room_for_shares);
void add_up(Stream stream, const Problem& problem);

}  // namespace shardtune::cuda::few_rows
