#pragma once
// The figures shown before the first step.

#include <cstdint>
#include <string>
#include <vector>

#include "data/load.h"

namespace shardtune::data {

struct Statistics {
  int64_t examples = 0;
  int64_t tokens = 0;  // of both streams; a clip counts as none
  int64_t labels = 0;
  int64_t unlabelled_examples = 0;
  int64_t median_length = 0;
  int64_t p90_length = 0;
  int64_t p99_length = 0;
  int64_t longest = 0;
  Sizes largest;  // each size's maximum
};

Statistics statistics_of(const Dataset& dataset);

// How many examples of `validation` have the same input as one of `train`.
int64_t count_overlap(const Dataset& train, const Dataset& validation);

// A few lines for the log: examples, tokens, the share trained, lengths, cuts, classes, overlap.
std::vector<std::string> summary_lines(const TrainingData& data);

}  // namespace shardtune::data
