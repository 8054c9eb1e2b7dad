#include "backend/cuda/thin_jobs.h"

#include <algorithm>

#include "core/error.h"

namespace shardtune::cuda {
namespace {

// Starting a block and adding up its gradient cost about as much as this many rows.
constexpr int kOverheadRows = 96;

void append_tiles(ThinTile tile, int64_t lora_rank, Matrix thin_in, Matrix thin_out,
                  std::vector<ThinTile>& tiles) {
  tile.thin_stride = static_cast<int>((thin_in ? thin_in : thin_out).stride);
  for (int64_t left = lora_rank; left > 0; left -= kThinMultiple) {
    const int64_t thin_col = std::ssize(tiles) * kThinMultiple;
    tile.thin_in = thin_in.column_range(thin_col, kThinMultiple).as<float>();
    tile.thin_out = thin_out.column_range(thin_col, kThinMultiple).as<float>();
    tile.ranks = static_cast<int>(std::min(left, kThinMultiple));
    tiles.push_back(tile);
    tile.factor += kThinMultiple * tile.rank_step;
    if (tile.factor_grad != nullptr) tile.factor_grad += kThinMultiple * tile.rank_step;
  }
}

bool can_share_a_job(const ThinTile& a, const ThinTile& b) {
  return a.first_col == b.first_col && a.dropout.active() == b.dropout.active();
}

bool have_one_mask(const Dropout& a, const Dropout& b) {
  return a.probability == b.probability && a.layer_key == b.layer_key && a.row_keys == b.row_keys;
}

}  // namespace

std::vector<ThinTile> tiles_of_a(LinearParts parts, Matrix thin_in, Matrix thin_out) {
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
                 adapter.lora_rank, thin_in, thin_out, tiles);
  }
  return tiles;
}

std::vector<ThinTile> tiles_of_b(LinearParts parts, Matrix thin_in, Matrix thin_out) {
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
                 adapter.lora_rank, thin_in, thin_out, tiles);
    first_col += out;
  }
  return tiles;
}

int longest_job(const std::vector<ThinTile>& tiles) {
  int longest = 0;
  int run = 0;
  for (size_t i = 0; i < tiles.size(); ++i) {
    run = i > 0 && can_share_a_job(tiles[i - 1], tiles[i]) ? run + 1 : 1;
    longest = std::max(longest, run);
  }
  return longest;
}

std::vector<ThinTile> in_jobs_of(int length, const std::vector<ThinTile>& tiles) {
  std::vector<ThinTile> jobs;
  const auto fill_up = [&] { jobs.resize(round_up(std::ssize(jobs), length)); };
  for (ThinTile tile : tiles) {
    if (!jobs.empty() && !can_share_a_job(jobs.back(), tile)) fill_up();
    const bool is_first = jobs.size() % length == 0;
    tile.starts_mask =
        tile.dropout.active() && (is_first || !have_one_mask(jobs.back().dropout, tile.dropout));
    jobs.push_back(tile);
  }
  fill_up();
  return jobs;
}

int64_t choose_block_rows(int64_t rows, int64_t blocks_across, int64_t resident_blocks, int step) {
  const auto cost = [&](int64_t height) {
    return ceil_div(ceil_div(rows, height) * blocks_across, resident_blocks) *
           (height + kOverheadRows);
  };
  int64_t best = step;
  for (int64_t down = 1; down <= resident_blocks; ++down) {
    const int64_t height = round_up(ceil_div(std::max<int64_t>(rows, 1), down), step);
    if (cost(height) < cost(best)) best = height;
  }
  return best;
}

}  // namespace shardtune::cuda
