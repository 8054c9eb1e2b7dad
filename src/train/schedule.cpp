#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardtune {

double learning_rate_at(const Options& options, int64_t step, int64_t total_steps) {
  const std::string& kind = options.lr_scheduler_type;
  const auto done = static_cast<double>(step);
  const auto total = static_cast<double>(total_steps);
  const double warmup = options.warmup_steps > 0 ? static_cast<double>(options.warmup_steps)
                                                 : std::ceil(total * options.warmup_ratio);
  const double span = std::max(1.0, total - warmup);

  double factor = 1;
  if (kind != "constant" && done < warmup) {
    factor = done / warmup;
  } else if (kind == "linear") {
    factor = (total - done) / span;
  } else if (kind == "cosine") {
    factor = (1 + std::cos(std::numbers::pi * (done - warmup) / span)) / 2;
  }
  return options.learning_rate * factor;
}

}  // namespace shardtune
