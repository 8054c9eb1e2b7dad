#pragma once
// One example, as the model will see it.

#include <cstdint>
#include <string>
#include <vector>

#include "core/task.h"

namespace shardtune::data {

inline constexpr int32_t kIgnoredLabel = -100;

// `labels` are as transformers takes them:
//   causal_lm                one for each id, unshifted: row i predicts labels[i + 1]
//   seq2seq, speech          `ids` is the decoder's input, and row i predicts labels[i]
//   token_classification     row i predicts labels[i]
//   sequence_classification  one class id; in regression 0, with the value in `target`
// In an example loaded for prediction, `ids` is `prompt`, and a label is 0 where a classifier
// should answer (not on special tokens) and ignored elsewhere.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  std::vector<int32_t> source;  // seq2seq: the encoder's input
  float target = 0;

  std::vector<int32_t> prompt;  // what decoding continues; empty if the row has no prompt
  std::string reference;        // the text that decoding should produce, if known
  std::string audio;            // speech: the clip's absolute path
  std::string id;               // the row's `id` as JSON text (7, "a1"); empty without one
  int64_t row = 0;              // the row's index in its source, from 0, skipped rows counted
};

// What batching needs to know of an example.
struct Sizes {
  int32_t tokens = 0;
  int32_t source_tokens = 0;  // speech: one for each pair of frames
  int32_t labels = 0;         // terms in the loss
};

// Row i predicts labels[i + label_shift(task)].
constexpr int label_shift(Task task) { return task == Task::CausalLm ? 1 : 0; }

}  // namespace shardtune::data
