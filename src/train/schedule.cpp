#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardtune {

double learning_rate_at(const OptimizerSettings& settings, int64_t step, int64_t total_steps) {
  const Schedule kind = settings.lr_scheduler_type;
  const auto done = static_cast<double>(step);
  const auto total = static_cast<double>(total_steps);
  const double warmup = settings.warmup_steps > 0 ? static_cast<double>(settings.warmup_steps)
                                                  : std::ceil(total * settings.warmup_ratio);
  const double span = std::max(1.0, total - warmup);

  double factor = 1;
  if (kind != Schedule::Constant && done < warmup) {
    factor = done / warmup;
  } else if (kind == Schedule::Linear) {
    factor = (total - done) / span;
  } else if (kind == Schedule::Cosine) {
    factor = (1 + std::cos(std::numbers::pi * (done - warmup) / span)) / 2;
  }
  return settings.learning_rate * factor;
}

}  // namespace shardtune
