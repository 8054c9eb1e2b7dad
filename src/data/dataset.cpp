#include "data/dataset.h"

#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "data/encoding/encoder.h"
#include "data/store.h"

namespace shardtune::data {

void adopt_classes(const Findings& findings, Settings& settings) {
  if (findings.num_labels == 0) return;
  settings.num_labels = findings.num_labels;
  settings.class_names = findings.class_names;
}

Dataset::Dataset(std::shared_ptr<const Store> store) : store_(std::move(store)) {}

Dataset::Dataset(const Encoder& encoder, const std::vector<Example>& examples) {
  StoreWriter writer(std::filesystem::temp_directory_path());
  for (const Example& example : examples) writer.add(Record(example, encoder.sizes(example)));
  store_ = writer.finish({.rows = std::ssize(examples)});
}

int64_t Dataset::size() const {
  if (subset_) return std::ssize(*subset_);
  return store_ ? store_->size() : 0;
}

const Findings& Dataset::findings() const {
  static const Findings kNothing;
  return store_ ? store_->findings() : kNothing;
}

Example Dataset::operator[](int64_t index) const { return store_->example(stored_index(index)); }

Bucket Dataset::sizes(int64_t index) const { return store_->entry(stored_index(index)).sizes; }

uint64_t Dataset::input_hash(int64_t index) const {
  return store_->entry(stored_index(index)).input_hash;
}

uint64_t Dataset::fingerprint() const {
  uint64_t hash = 0;
  for (int64_t i = 0; i < size(); ++i)
    hash = random_bits(hash, store_->entry(stored_index(i)).hash);
  return hash;
}

Dataset Dataset::subset(std::vector<int64_t> indices) const {
  for (int64_t& index : indices) index = stored_index(index);
  Dataset part(store_);
  part.subset_ = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  return part;
}

int64_t Dataset::stored_index(int64_t index) const {
  ST_ASSERT(index >= 0 && index < size());
  return subset_ ? (*subset_)[index] : index;
}

}  // namespace shardtune::data
