#include "plan/programs.h"

#include <algorithm>

#include "backend/carver.h"

namespace shardtune {
namespace {

constexpr int64_t kPieceElements = 4 * kMiB;

}  // namespace

int64_t Programs::input_bytes() const {
  return std::ranges::max_element(table, {}, &Program::input_bytes)->input_bytes;
}

int64_t pinned_staging_bytes(const Programs& programs, const std::vector<Weight>& weights) {
  return kBatchesInFlight * programs.input_bytes() +
         kLoadsInFlight * std::min(kLargestLoadBytes, staging_bytes(weights));
}

int64_t rows_per_load(const PackedLayout& layout) {
  if (layout.format != Format::Dense) return layout.rows;
  // With this many rows, a piece needs no padding.
  return std::min(layout.rows, round_up(ceil_div(kPieceElements, layout.cols), kSectionAlignment));
}

int64_t staging_bytes(const std::vector<Weight>& weights) {
  int64_t most = 0;
  for (const Weight& weight : weights) {
    Carver sizes;
    sizes.take<float>(rows_per_load(weight.layout) * weight.layout.cols);
    sizes.take_bytes(quantize_workspace_bytes(weight.layout));
    most = std::max(most, sizes.used());
  }
  return most;
}

}  // namespace shardtune
