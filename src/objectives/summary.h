#pragma once
// The figures shown before the first step.

#include <cstdint>
#include <string>
#include <vector>

#include "data/load.h"
#include "objectives/table.h"

namespace shardtune {

struct Statistics {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t labels = 0;
  int64_t unlabelled_examples = 0;
  int64_t median_length = 0;
  int64_t p90_length = 0;
  int64_t p99_length = 0;
  int64_t longest = 0;
};

// Every clip is padded to one length, which would hide the transcripts', so a clip counts as none.
int64_t text_tokens_in(const Bucket& sizes, const ObjectiveRow& row);

Statistics statistics_of(const data::Dataset& dataset, const ObjectiveRow& row);

// How many examples of `validation` have the same input as one of `train`.
int64_t count_overlap(const data::Dataset& train, const data::Dataset& validation);

// A few lines for the log: examples, tokens, the share trained, lengths, cuts, classes, overlap.
// It warns of classes that seem to be none.
std::vector<std::string> summary_lines(const data::TrainingData& data, const ObjectiveRow& row);

data::Dataset examples_from(const data::Dataset& dataset, size_t source);

}  // namespace shardtune
