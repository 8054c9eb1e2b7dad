#include "backend/cuda/thin_jobs.h"

#include <algorithm>

#include "core/error.h"

namespace shardtune::cuda {
namespace {

// Starting a block and adding up its gradient cost about as much as this many rows.
constexpr int kOverheadRows = 48;

void append_tiles(ThinTile tile, int64_t lora_rank, std::vector<ThinTile>& tiles) {
  for (int64_t left = lora_rank; left > 0; left -= kThinMultiple) {
    tile.thin_col = static_cast<int>(std::ssize(tiles) * kThinMultiple);
    tile.ranks = static_cast<int>(std::min(left, kThinMultiple));
    tiles.push_back(tile);
    tile.factor += kThinMultiple * tile.rank_step;
    if (tile.factor_grad != nullptr) tile.factor_grad += kThinMultiple * tile.rank_step;
  }
}

bool see_the_same(const ThinTile& a, const ThinTile& b) {
  return a.first_col == b.first_col && a.dropout.probability == b.dropout.probability &&
         (!a.dropout.active() || a.dropout.layer_key == b.dropout.layer_key);
}

}  // namespace

std::vector<ThinTile> tiles_of_a(LinearParts parts) {
  std::vector<ThinTile> tiles;
  for (const LinearPart& part : parts) {
    const Adapter& adapter = part.adapter;
    const int in = static_cast<int>(part.weight.layout.cols);
    append_tiles({.cols = in,
                  .factor = adapter.a,
                  .factor_grad = adapter.a_grad,
                  .col_step = 1,
                  .rank_step = in,
                  .scale = adapter.dropout.gain(),
                  .dropout = adapter.dropout},
                 adapter.lora_rank, tiles);
  }
  return tiles;
}

std::vector<ThinTile> tiles_of_b(LinearParts parts) {
  std::vector<ThinTile> tiles;
  int first_col = 0;
  for (const LinearPart& part : parts) {
    ST_ASSERT(first_col % kDenseRowMultiple == 0);
    const Adapter& adapter = part.adapter;
    const int out = static_cast<int>(part.weight.layout.rows);
    append_tiles({.first_col = first_col,
                  .cols = out,
                  .factor = adapter.b,
                  .factor_grad = adapter.b_grad,
                  .col_step = static_cast<int>(adapter.lora_rank),
                  .rank_step = 1,
                  .scale = adapter.scale},
                 adapter.lora_rank, tiles);
    first_col += out;
  }
  return tiles;
}

int tiles_per_job(const std::vector<ThinTile>& tiles, int most) {
  for (int run = most; run > 1; --run) {
    bool is_even = std::ssize(tiles) % run == 0;
    for (size_t i = 0; i < tiles.size(); ++i)
      is_even = is_even && see_the_same(tiles[i], tiles[i / run * run]);
    if (is_even) return run;
  }
  return 1;
}

int choose_block_rows(int64_t rows, int64_t blocks_across, int64_t resident_blocks, int step,
                      int most) {
  const auto cost = [&](int height) {
    return ceil_div(ceil_div(rows, height) * blocks_across, resident_blocks) *
           (height + kOverheadRows);
  };
  int best = most;
  for (int height = most - step; height >= step; height -= step) {
    if (cost(height) < cost(best)) best = height;
  }
  return best;
}

}  // namespace shardtune::cuda
