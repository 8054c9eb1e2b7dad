#pragma once
// Lays examples end to end in a micro-batch.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/example.h"
#include "graph/batch.h"

namespace shardtune {

// What a sequence's row i predicts: labels[i] or labels[i + 1].
enum class Predicts : uint8_t { Own, Next };

// The sizes of an example that has a label for each id.
Bucket sizes_of(const data::Example& example, Predicts predicts);

// The key from which a step's dropout masks follow.
uint64_t dropout_key(uint64_t seed, int64_t step);

// Adds one example. Its masks depend on the step's key, its `index` and each token's position
// alone, so the sequences of a pair have one mask on their prompt.
class Collator {
 public:
  Collator(MicroBatch& batch, int64_t index, std::optional<uint64_t> dropout)
      : batch_(batch), index_(index), dropout_(dropout) {}

  int64_t index() const { return index_; }
  // For the example's own random choices, in training. It differs from step to step.
  std::optional<uint64_t> draws() const;
  void add_sequence(data::Sequence sequence, Predicts predicts);
  // A sequence that has one label, at `row`.
  void add_pooled(std::span<const int32_t> ids, int64_t row, int32_t label);
  void add_source(std::span<const int32_t> ids);
  void add_features(std::span<const float> features);
  void add_to_column(const std::string& name, float value, int64_t count = 1);
  void add_to_column(const std::string& name, std::span<const float> values);

 private:
  void add_label(int64_t row, int32_t label);
  void append(TokenStream& stream, std::span<const int32_t> ids);

  MicroBatch& batch_;
  int64_t index_;
  std::optional<uint64_t> dropout_;
};

}  // namespace shardtune
