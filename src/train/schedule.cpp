#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardtune {

int64_t warmup_steps_of(const OptimizerSettings& settings, int64_t total_steps) {
  if (settings.lr_scheduler_type == Schedule::Constant) return 0;
  if (settings.warmup_steps > 0) return settings.warmup_steps;
  return static_cast<int64_t>(std::ceil(static_cast<double>(total_steps) * settings.warmup_ratio));
}

double learning_rate_at(const OptimizerSettings& settings, int64_t step, int64_t total_steps) {
  const Schedule kind = settings.lr_scheduler_type;
  const auto done = static_cast<double>(step);
  const auto total = static_cast<double>(total_steps);
  const double warmup = static_cast<double>(warmup_steps_of(settings, total_steps));
  const double span = std::max(1.0, total - warmup);

  double factor = 1;
  if (done < warmup) {
    factor = done / warmup;
  } else if (kind == Schedule::Linear) {
    factor = (total - done) / span;
  } else if (kind == Schedule::Cosine) {
    factor = (1 + std::cos(std::numbers::pi * (done - warmup) / span)) / 2;
  }
  return settings.learning_rate * factor;
}

}  // namespace shardtune
