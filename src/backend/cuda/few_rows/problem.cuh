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
  int first_block;
  int first_rank_block;
  const float* bias;
  Adapter adapter;
};

struct Problem {
  Matrix x;
  Matrix addend;
  Matrix out;
  Part parts[kMostParts];
  int part_count;
  int feature_blocks;
  int rank_blocks;
  int splits;
  int split_cols;
  // [splits, rows, share_stride]. Each block of features has its columns, and then each of ranks.
  float* shares;
  int share_stride;

  __device__ int part_of(int block, int Part::*first) const {
    int index = 0;
#pragma unroll
    for (int later = 1; later < kMostParts; ++later)
      index += later < part_count && parts[later].*first <= block;
    return index;
  }
  __device__ int col_of_ranks(int rank_block) const {
    return feature_blocks * kShareBlockCols + rank_block * kThinMultiple;
  }
};

// The parts must all be four-bit, all affine or all dense. Also chooses the splits.
void multiply(Stream stream, Problem& problem, LinearParts parts, int64_t room_for_shares);
void add_up(Stream stream, const Problem& problem);

}  // namespace shardtune::cuda::few_rows
