#include "objectives/objective.h"

#include <algorithm>

#include "core/error.h"
#include "core/random.h"
#include "data/encoding/columns.h"

namespace shardtune {

std::vector<int32_t> Objective::random_ids(uint64_t key, int64_t count, int64_t bound) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_bits(key, i) % bound);
  return ids;
}

std::string_view Brief::text(const Key& key) const {
  const auto given = values.find(std::string(key.name));
  return given != values.end() ? given->second : key.by_default;
}

std::optional<double> Brief::number(const Key& key) const { return data::number_in(text(key)); }

std::string Objective::identity(const data::Context& /*context*/,
                                const data::Survey& /*survey*/) const {
  return fmt::format("{} {} {} {} {}", row().objective, row().task, model().pad_id.value_or(-1),
                     model().decoder_start_id.value_or(-1), model().source_rows);
}

Bucket Objective::largest() const {
  Bucket sizes{.segments = sequences_per_example(), .longest = settings().max_length};
  if (row().source != Source::None) {
    sizes.longest = settings().max_target_length;
    sizes.longest_source =
        row().source == Source::Audio ? model().source_rows : settings().max_length;
  }
  sizes.tokens = sizes.segments * sizes.longest;
  sizes.source_tokens = sizes.longest_source;
  sizes.labels = row().head == Head::Sequence ? sizes.segments : sizes.tokens;
  return sizes;
}

data::Example Objective::synthesize(uint64_t key, int64_t prompt_length) const {
  const Bucket sizes = largest();
  if (prompt_length >= sizes.longest)
    refuse("prompt_length is {}, which leaves no answer in {} tokens", prompt_length,
           sizes.longest);
  const int64_t vocabulary = model().vocabulary;
  const int64_t classes =
      is_classifier(row().head) ? settings().num_labels.value_or(2) : vocabulary;
  data::Example example{.ids = random_ids(random_bits(key, 0), sizes.tokens, vocabulary),
                        .labels = random_ids(random_bits(key, 1), sizes.labels, classes),
                        .target = random_uniform(key, 3)};
  example.prompt.assign(example.ids.begin(), example.ids.begin() + prompt_length);
  if (row().source == Source::Text)
    example.source = random_ids(random_bits(key, 2), sizes.source_tokens, vocabulary);
  for (int64_t start = 0; start < sizes.tokens; start += sizes.longest) {
    if (generates())
      std::fill_n(example.labels.begin() + start, prompt_length, data::kIgnoredLabel);
    if (start == 0) continue;
    example.breaks.push_back(static_cast<int32_t>(start));
    std::copy_n(example.ids.begin(), prompt_length, example.ids.begin() + start);
  }
  return example;
}

int64_t Objective::usual_new_tokens() const {
  constexpr int64_t kShortAnswer = 128;
  return row().source == Source::None ? kShortAnswer : settings().max_target_length;
}

// The last new token is never read, so it needs no position.
int64_t Objective::new_tokens_after(int64_t prompt_length) const {
  const int64_t positions = model().max_positions;
  return std::min(max_new_tokens(), positions > 0 ? positions + 1 - prompt_length : INT64_MAX);
}

Json Objective::describe(std::span<const float> outputs, const Tokenizer* /*tokenizer*/) const {
  return {{"prediction", outputs[0]}};
}

Json Objective::to_json(const data::Example& example) const {
  return {{"input_ids", example.ids}, {"labels", example.labels}};
}

MicroBatch make_batch(const Objective& objective, const Examples& examples,
                      std::span<const int64_t> indices, const Constants& constants,
                      std::optional<uint64_t> dropout) {
  MicroBatch batch;
  for (const int64_t index : indices) {
    Collator collator(batch, index, dropout);
    objective.collate(examples.at(index), collator);
    TokenStream& tokens = batch.tokens;
    int32_t longest = 0;
    for (size_t s = tokens.full_lengths.size(); s + 1 < tokens.offsets.size(); ++s)
      longest = std::max(longest, tokens.offsets[s + 1] - tokens.offsets[s]);
    tokens.full_lengths.resize(tokens.offsets.size() - 1, longest);
  }
  for (const auto& [name, value] : constants)
    batch.columns[name].assign(batch.tokens.offsets.size() - 1, value);
  return batch;
}

}  // namespace shardtune
