#include "data/dataset.h"

#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "data/audio/clip.h"
#include "data/audio/log_mel.h"
#include "data/store.h"

namespace shardtune::data {

Dataset::Dataset(std::shared_ptr<const Store> store) : store_(std::move(store)) {}

Dataset::Dataset(const Settings& settings, const std::vector<Example>& examples) {
  StoreWriter writer(std::filesystem::temp_directory_path(), settings);
  for (const Example& example : examples) writer.add(Record(example, settings));
  const int64_t named = std::ssize(settings.class_names);
  store_ = writer.finish({.rows = std::ssize(examples),
                          .num_labels = named > 0 ? named : settings.num_labels,
                          .class_names = settings.class_names});
}

int64_t Dataset::size() const {
  if (subset_) return std::ssize(*subset_);
  return store_ ? store_->size() : 0;
}

Task Dataset::task() const { return store_ ? store_->task() : Task::CausalLm; }

const Findings& Dataset::findings() const {
  static const Findings kNothing;
  return store_ ? store_->findings() : kNothing;
}

Example Dataset::operator[](int64_t index) const { return store_->example(stored_index(index)); }

Sizes Dataset::sizes(int64_t index) const { return store_->entry(stored_index(index)).sizes; }

std::vector<float> Dataset::features(int64_t index) const {
  const int64_t frames = store_->audio_frames();
  const Clip clip = read_clip((*this)[index].audio, seconds_of_frames(frames));
  return log_mel(resample(clip, kSampleRate), frames, store_->mel_bins());
}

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
