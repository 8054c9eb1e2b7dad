#pragma once
// Examples that are made on demand: a dataset's, or some that an objective derives from those.

#include <cstdint>
#include <functional>
#include <vector>

#include "data/dataset.h"
#include "data/encoding/encoder.h"

namespace shardtune {

struct Examples {
  int64_t count = 0;
  std::function<Bucket(int64_t)> sizes;
  std::function<data::Example(int64_t)> at;

  static Examples of(const data::Dataset& dataset) {
    return {dataset.size(), [dataset](int64_t index) { return dataset.sizes(index); },
            [dataset](int64_t index) { return dataset[index]; }};
  }

  // It refers to both.
  static Examples of(const std::vector<data::Example>& examples, const data::Encoder& encoder) {
    return {std::ssize(examples), [&](int64_t index) { return encoder.sizes(examples[index]); },
            [&](int64_t index) { return examples[index]; }};
  }

  // It refers to these examples and to `indices`.
  Examples subset(const std::vector<int64_t>& indices) const {
    return {std::ssize(indices), [this, &indices](int64_t index) { return sizes(indices[index]); },
            [this, &indices](int64_t index) { return at(indices[index]); }};
  }
};

}  // namespace shardtune
