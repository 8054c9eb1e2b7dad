#include "objectives/collator.h"

#include <algorithm>

#include "core/random.h"

namespace shardtune {
namespace {

int64_t shift_of(Predicts predicts) { return predicts == Predicts::Next ? 1 : 0; }

}  // namespace

Bucket sizes_of(const data::Example& example, Predicts predicts) {
  Bucket sizes{.source_tokens = std::ssize(example.source),
               .longest_source = std::ssize(example.source)};
  for (const auto [ids, labels] : example.sequences()) {
    const auto predicted = labels.subspan(std::min(shift_of(predicts), std::ssize(labels)));
    const int64_t ignored = std::ranges::count(predicted, data::kIgnoredLabel);
    sizes = together(sizes, {.tokens = std::ssize(ids),
                             .segments = 1,
                             .labels = std::ssize(predicted) - ignored,
                             .longest = std::ssize(ids)});
  }
  return sizes;
}

uint64_t dropout_key(uint64_t seed, int64_t step) {
  constexpr uint64_t kDropoutStream = 0xd409;
  return random_bits(random_bits(seed, kDropoutStream), step);
}

std::optional<uint64_t> Collator::draws() const {
  constexpr uint64_t kExampleStream = UINT64_MAX;
  if (!dropout_) return std::nullopt;
  return random_bits(random_bits(*dropout_, kExampleStream), index_);
}

void Collator::add_sequence(data::Sequence sequence, Predicts predicts) {
  const int64_t shift = shift_of(predicts);
  for (int64_t i = shift; i < std::ssize(sequence.labels); ++i)
    add_label(i - shift, sequence.labels[i]);
  append(batch_.tokens, sequence.ids);
}

void Collator::add_pooled(std::span<const int32_t> ids, int64_t row, int32_t label) {
  add_label(row, label);
  append(batch_.tokens, ids);
}

void Collator::add_source(std::span<const int32_t> ids) { append(batch_.source, ids); }

void Collator::add_features(std::span<const float> features) {
  batch_.features.insert(batch_.features.end(), features.begin(), features.end());
}

void Collator::add_to_column(const std::string& name, float value, int64_t count) {
  std::vector<float>& column = batch_.columns[name];
  column.insert(column.end(), count, value);
}

void Collator::add_to_column(const std::string& name, std::span<const float> values) {
  std::ranges::copy(values, std::back_inserter(batch_.columns[name]));
}

void Collator::add_label(int64_t row, int32_t label) {
  if (label == data::kIgnoredLabel) return;
  batch_.label_rows.push_back(static_cast<int32_t>(std::ssize(batch_.tokens.ids) + row));
  batch_.labels.push_back(label);
}

void Collator::append(TokenStream& stream, std::span<const int32_t> ids) {
  const uint64_t key =
      random_bits(dropout_.value_or(0), 2 * index_ + (&stream == &batch_.source ? 1 : 0));
  for (int32_t position = 0; position < std::ssize(ids); ++position) {
    stream.ids.push_back(ids[position]);
    stream.positions.push_back(position);
    if (dropout_) stream.dropout_keys.push_back(static_cast<uint32_t>(random_bits(key, position)));
  }
  stream.offsets.push_back(static_cast<int32_t>(stream.ids.size()));
}

}  // namespace shardtune
