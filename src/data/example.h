#pragma once
// One example: all that one term of the loss needs. No rank or micro-batch splits it.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace shardtune::data {

inline constexpr int32_t kIgnoredLabel = -100;

// The samples [first, end) of a clip, at its own rate.
struct Stretch {
  int64_t first = 0;
  int64_t end = 0;
};

struct Sequence {
  std::span<const int32_t> ids;
  std::span<const int32_t> labels;
};

// `labels` are as transformers takes them; the objective knows which row predicts each.
// In an example loaded for prediction, `ids` is `prompt`, and a label is 0 where a classifier
// should answer (not on special tokens) and ignored elsewhere.
struct Example {
  std::vector<int32_t> ids;  // of each sequence in turn, such as a pair's two
  std::vector<int32_t> labels;
  std::vector<int32_t> breaks;  // where each sequence after the first begins
  std::vector<int32_t> source;  // an encoder-decoder's input
  std::vector<int32_t>
      overflow;                // what max_length cut off, if another example may have room for it
  float target = 0;            // a number that comes with the row, such as a regression's
  std::vector<float> numbers;  // a few for each label of a sampled example, which is never stored

  std::vector<int32_t> prompt;  // what decoding continues; empty if the row has no prompt
  std::string reference;        // the text that decoding should produce, if known
  std::string prompt_json;      // for rewards: the prompt's text or messages,
  std::string columns_json;     // and the other cells that they read
  std::string audio;            // speech: the clip's absolute path
  std::string audio_name;       // as the user gave it
  Stretch stretch;              // in `predict`, which has an example for each; else empty
  std::string id;               // the row's `id` as JSON text (7, "a1"); empty without one
  int64_t row = 0;              // the row's index in its source, from 0, skipped rows counted

  std::span<const int32_t> ids_of(size_t sequence) const {
    return {ids.begin() + (sequence == 0 ? 0 : breaks[sequence - 1]),
            sequence < breaks.size() ? ids.begin() + breaks[sequence] : ids.end()};
  }

  // For examples with a label for each id.
  std::vector<Sequence> sequences() const {
    std::vector<Sequence> all;
    for (size_t index = 0; index <= breaks.size(); ++index) {
      const std::span own = ids_of(index);
      all.push_back({own, std::span(labels).subspan(own.data() - ids.data(), own.size())});
    }
    return all;
  }
};

}  // namespace shardtune::data
