#pragma once
// Cuts LoRA's rank-sized products into the jobs that thin_product.cuh runs.

#include <vector>

#include "backend/kernel_args.h"

namespace shardtune::cuda {

// Up to kThinMultiple ranks of one adapter's factor F, over a range of a wide matrix's columns.
struct ThinTile {
  int first_col = 0;
  int cols = 0;
  int ranks = 0;  // 0 in a tile that only fills up a job
  // This tile's columns of the thin matrices. Either is null if its product is not wanted.
  const float* thin_in = nullptr;
  float* thin_out = nullptr;
  int thin_stride = 0;
  const float* factor = nullptr;
  float* factor_grad = nullptr;
  int col_step = 0;  // F[col, j] lies at col * col_step + j * rank_step.
  int rank_step = 0;
  float scale = 1;
  Dropout dropout;
  bool starts_mask = false;  // It has dropout, and another mask than the tile before it in its job.
};

// Each adapter's A over all of the columns, or its B over its own part's.
std::vector<ThinTile> tiles_of_a(LinearParts parts, Matrix thin_in, Matrix thin_out);
std::vector<ThinTile> tiles_of_b(LinearParts parts, Matrix thin_in, Matrix thin_out);

// A job is a run of tiles over the same columns, which share one read of them.
int longest_job(const std::vector<ThinTile>& tiles);
// Cuts and fills up the runs, so that each has `length` tiles.
std::vector<ThinTile> in_jobs_of(int length, const std::vector<ThinTile>& tiles);

// Tall blocks need fewer atomics; short ones fill the last wave better.
int64_t choose_block_rows(int64_t rows, int64_t blocks_across, int64_t resident_blocks, int step);

}  // namespace shardtune::cuda
