#include "infer/sampling.h"

#include <algorithm>

#include "core/error.h"
#include "core/random.h"

namespace shardtune {
namespace {

Filters filters_of(const SamplingSettings& settings) {
  constexpr double kColdest = 1e-20;  // Below it, a logit divided by it could overflow.
  const double temperature = settings.temperature.value_or(0);
  return {.repetition_penalty = static_cast<float>(settings.repetition_penalty.value_or(1)),
          .temperature = static_cast<float>(temperature > 0 ? std::max(temperature, kColdest) : 0),
          .top_k = static_cast<int32_t>(settings.top_k.value_or(0)),
          .top_p = static_cast<float>(settings.top_p.value_or(1)),
          .min_p = static_cast<float>(settings.min_p.value_or(0))};
}

}  // namespace

Workload with_sampling(Workload workload, const Setup& setup, const SamplingRoom& room) {
  const ModelFacts& model = setup.model.facts();
  DecodeSpec spec{.sequences = room.sequences,
                  .prompt_length = room.prompt_length,
                  .new_tokens = room.new_tokens,
                  .length = room.prompt_length + room.new_tokens,
                  .source_length = room.source_length,
                  .samples = room.samples,
                  .filters = filters_of(setup.options.sampling)};
  if (model.max_positions > 0)
    spec.length = std::min(spec.length, std::max(model.max_positions, room.prompt_length) + 1);
  if (room.tempered_log_probs && spec.filters.temperature > 0)
    spec.log_prob_temperature = spec.filters.temperature;
  if (setup.options.data.suppress_tokens) {
    spec.suppressed = model.suppressed.always;
    spec.suppressed_at_start = model.suppressed.at_start;
  }
  workload.decoding = spec;
  return workload;
}

std::vector<int32_t> end_ids_of(const Setup& setup, const data::Dataset& dataset,
                                const Tokenizer* tokenizer) {
  std::vector<int32_t> ids = setup.model.facts().eos_ids;
  ids.insert(ids.end(), dataset.findings().end_ids.begin(), dataset.findings().end_ids.end());
  if (const auto eos = tokenizer != nullptr ? tokenizer->eos_id() : std::nullopt)
    ids.push_back(*eos);
  return ids;
}

StopStrings stop_strings_of(const Setup& setup, const Tokenizer* tokenizer, Specials specials) {
  const std::vector<std::string>& strings = setup.options.sampling.stop;
  if (strings.empty()) return {};
  if (tokenizer == nullptr) refuse("stop: the model has no tokenizer, so its answers have no text");
  return {strings, *tokenizer, specials};
}

uint64_t sample_key(uint64_t seed, int64_t step, int64_t example, int64_t sample) {
  constexpr uint64_t kSamplingStream = 0x5a3b;
  return random_bits(random_bits(random_bits(random_bits(seed, kSamplingStream), step), example),
                     sample);
}

}  // namespace shardtune
