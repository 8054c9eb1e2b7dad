#include "data/dataset.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "data/encoding/encoder.h"
#include "data/store.h"

namespace shardtune::data {
namespace {

std::shared_ptr<const Store> stored(const Encoder& encoder, const std::vector<Example>& examples) {
  StoreWriter writer(std::filesystem::temp_directory_path());
  for (const Example& example : examples) writer.add(Record(example, encoder.sizes(example)));
  return writer.finish({.rows = std::ssize(examples)});
}

// Their classes are the same.
void add_findings(Findings& all, const Findings& more) {
  for (const auto count :
       {&Findings::rows, &Findings::skipped_rows, &Findings::dropped_rows, &Findings::cut_rows})
    all.*count += more.*count;
  if (all.prompt_format == PromptFormat::Auto) all.prompt_format = more.prompt_format;
  const bool differs =
      more.prompt_format != PromptFormat::Auto && more.prompt_format != all.prompt_format;
  all.mixes_formats = all.mixes_formats || more.mixes_formats || differs;
  if (all.mixes_formats) all.prompt_format = PromptFormat::Auto;
  if (all.chat_template.empty()) all.chat_template = more.chat_template;
  std::ranges::copy(more.warnings, std::back_inserter(all.warnings));
  for (const int32_t id : more.end_ids) {
    if (std::ranges::count(all.end_ids, id) == 0) all.end_ids.push_back(id);
  }
}

}  // namespace

void adopt_classes(const Findings& findings, Settings& settings) {
  if (findings.num_labels == 0) return;
  settings.num_labels = findings.num_labels;
  settings.class_names = findings.class_names;
}

Dataset::Dataset(std::shared_ptr<const Store> store)
    : stores_{std::move(store)}, findings_(stores_[0], &stores_[0]->findings()) {}

Dataset::Dataset(const Encoder& encoder, const std::vector<Example>& examples)
    : Dataset(stored(encoder, examples)) {}

Dataset Dataset::joined(const std::vector<Dataset>& sources) {
  Dataset all = sources.at(0);
  Findings findings = all.findings();
  for (const Dataset& source : std::span(sources).subspan(1)) {
    ST_ASSERT(!source.subset_ && source.stores_.size() == 1);
    all.stores_.push_back(source.stores_[0]);
    add_findings(findings, source.findings());
  }
  all.findings_ = std::make_shared<const Findings>(std::move(findings));
  return all;
}

int64_t Dataset::size() const {
  if (subset_) return std::ssize(*subset_);
  int64_t total = 0;
  for (const auto& store : stores_) total += store->size();
  return total;
}

const Findings& Dataset::findings() const { return *findings_; }

Example Dataset::operator[](int64_t index) const {
  const Place place = locate(index);
  return stores_[place.source]->example(place.index);
}

auto Dataset::entry(int64_t index) const {
  const Place place = locate(index);
  return stores_[place.source]->entry(place.index);
}

Bucket Dataset::sizes(int64_t index) const { return entry(index).sizes; }

uint64_t Dataset::input_hash(int64_t index) const { return entry(index).input_hash; }

uint64_t Dataset::fingerprint() const {
  uint64_t hash = 0;
  for (int64_t i = 0; i < size(); ++i) hash = random_bits(hash, entry(i).hash);
  return hash;
}

uint64_t Dataset::fingerprint_of_whole() const {
  uint64_t hash = 0;
  for (const auto& store : stores_) hash = random_bits(hash, store->fingerprint());
  return hash;
}

int64_t Dataset::longest_of_whole() const {
  int64_t longest = 0;
  for (const auto& store : stores_) longest = std::max(longest, store->longest());
  return longest;
}

Dataset Dataset::subset(std::vector<int64_t> indices) const {
  for (int64_t& index : indices) index = subset_ ? subset_->at(index) : index;
  Dataset part = *this;
  part.subset_ = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  return part;
}

Dataset::Place Dataset::locate(int64_t index) const {
  ST_ASSERT(index >= 0 && index < size());
  Place place{.index = subset_ ? (*subset_)[index] : index};
  while (place.index >= stores_.at(place.source)->size())
    place.index -= stores_[place.source++]->size();
  return place;
}

}  // namespace shardtune::data
