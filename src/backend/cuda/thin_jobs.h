#pragma once
// Cuts LoRA's rank-sized products into the jobs that thin_product.cuh runs.

#include <vector>

#include "backend/kernel_args.h"

namespace shardtune::cuda {

// Up to kThinMultiple ranks of one adapter's factor F, over a range of a wide matrix's columns.
struct ThinTile {
  int first_col = 0;
  int cols = 0;
  int thin_col = 0;
  int ranks = 0;
  const float* factor = nullptr;
  float* factor_grad = nullptr;
  int col_step = 0;  // F[col, j] lies at col * col_step + j * rank_step.
  int rank_step = 0;
  float scale = 1;
  Dropout dropout;
};

// Each adapter's A over all of the columns, or its B over its own part's.
std::vector<ThinTile> tiles_of_a(LinearParts parts);
std::vector<ThinTile> tiles_of_b(LinearParts parts);

// A job is a run of tiles that see the same elements, and so share one read of them. Returns the
// longest run, up to `most`, that cuts `tiles` evenly.
int tiles_per_job(const std::vector<ThinTile>& tiles, int most);

// Tall blocks need fewer atomics; short ones fill the last wave better.
int choose_block_rows(int64_t rows, int64_t blocks_across, int64_t resident_blocks, int step,
                      int most);

}  // namespace shardtune::cuda
