#pragma once
// A few steps that stand for a whole run, in sizing its micro-batches and estimating its time.

#include <optional>
#include <vector>

#include "setup/setup.h"
#include "setup/step_examples.h"

namespace shardtune {

// The steps of a run. Without an order, every example is as long as the options allow.
struct Steps {
  Examples examples;
  const data::Order* order = nullptr;
  int64_t count = 0;  // from the order's first
};

struct Sample {
  Examples examples;
  std::vector<std::vector<data::Item>> steps;
  int teams = 1;               // that the steps are dealt to
  Bucket largest;              // holds any one example
  bool has_stand_ins = false;  // for examples that are yet to be sampled

  std::vector<StepExamples> with(const std::optional<Sharing>& sharing) const;
};

// It refers to `setup`.
Sample sample_of(const Setup& setup, const Steps& steps, int teams);

}  // namespace shardtune
