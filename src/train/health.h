#pragma once
// Whether training still works. A run that has diverged must not end as if it had not.

#include <cstdint>
#include <string>

#include "train/stepper.h"

namespace shardtune {

// What a step shows of the weights that it began with, best first.
enum class Condition : uint8_t {
  Sound,
  Worse,      // the loss is far above the run's first
  Dead,       // there is a loss, but no gradient at all
  NotFinite,  // so the step was skipped
};

// A checkpoint holds it, so that running the job again does not forgive what went before.
struct Health {
  int64_t broken_in_a_row = 0;  // dead or not finite
  double first_loss = -1;       // negative until there is one
  int64_t first_terms = 0;      // that it is the mean of
  double recent_loss = 0;       // a running mean
  double latest_loss = 0;       // not saved, since the next step replaces it

  Condition condition_of(const StepResult& result) const;
  // Whether the recent loss is far above the first.
  bool has_soared() const;
  // Whether nothing speaks clearly against the latest weights.
  bool is_sound() const;
  // Whether the first batch, run again, shows beyond chance that the weights have got worse.
  bool proves_worse(const StepResult& first_again) const;
  // Fails once too many steps in a row are broken.
  void record(const StepResult& result, DType dtype);
};

// fp16 finds its loss scale by overflowing, which says nothing of the weights.
bool is_search_for_scale(const StepResult& result);

// Why weights in a broken condition are of no use, and what to try.
std::string explain(Condition condition, DType dtype);

}  // namespace shardtune
