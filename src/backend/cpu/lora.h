#pragma once
// The pieces of LoRA that the linear and activation kernels share.

#include <functional>

#include "backend/cpu/view.h"
#include "backend/kernel_args.h"

namespace shardtune::cpu {

// Calls visit(part, its columns of `wide`, its adapter's columns of `thin` without their padding).
template <typename Visit>
void for_each_part(LinearParts parts, View wide, View thin, Visit visit) {
  int64_t wide_first = 0;
  int64_t thin_first = 0;
  for (const LinearPart& part : parts) {
    visit(part, wide.column_range(wide_first, part.weight.layout.rows),
          thin.column_range(thin_first, part.adapter.lora_rank));
    wide_first += part.weight.layout.rows;
    thin_first += thin_width(part.adapter.lora_rank);
  }
}

// Fills `tile` with the part of a matrix that starts at (row, column).
using TileSource = std::function<void(int64_t row, int64_t column, View tile)>;

// a_grad += d_thin^T * dropout(x), for an x of `in_features` columns that exists only in tiles.
void add_down_grad(const Adapter& adapter, View d_thin, int64_t in_features, const TileSource& x);

// dx += dropout(d_thin * a).
void add_input_grad(const Adapter& adapter, View d_thin, View dx);

}  // namespace shardtune::cpu
