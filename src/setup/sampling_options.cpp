#include "setup/sampling_options.h"

#include "core/log.h"
#include "core/text.h"
#include "options/values.h"

namespace shardtune {
namespace {

// As in transformers, the options win over the file, and that over a top_k of 50.
void adopt_generation_config(const Path& file, Options& options) {
  const JsonObject config = std::filesystem::exists(file) ? JsonObject::read(file) : JsonObject();
  const auto supply = [&](const std::string& key, const std::string& fallback) {
    if (options.given.contains(key)) return;
    const std::string value = config.has(key) ? config.text_of(key) : fallback;
    store_value(*find_option(key), {.key = key, .values = {value}, .origin = file}, options);
  };
  supply("repetition_penalty", "");
  if (config.get("do_sample", false)) supply("temperature", "1");
  if (options.sampling.temperature.value_or(0) == 0) return;
  supply("top_k", "50");
  supply("top_p", "");
  supply("min_p", "");
}

bool decodes(const ObjectiveRow& row, const Needs& needs, const Options& options) {
  if (row.head != Head::Vocabulary) return false;
  return needs.use == Use::Prediction || row.is_sampled() || row.source != Source::None ||
         !options.command.predictions_file.empty();
}

void warn_of_greedy_decoding(const Options& options) {
  const SamplingSettings& sampling = options.sampling;
  const auto warn_if = [](bool is_set, const char* key) {
    if (is_set) log::warn("{} has no effect, since temperature is 0; set that to sample", key);
  };
  warn_if(sampling.top_k > 0, "top_k");
  warn_if(sampling.top_p.value_or(1) < 1, "top_p");
  warn_if(sampling.min_p > 0, "min_p");
  if (options.command.num_return_sequences > 1)
    log::warn("temperature is 0, so a row's answers will all be the same; set it to sample");
}

}  // namespace

void resolve_sampling(const ObjectiveRow& row, const Path& folder, const Needs& needs,
                      Options& options) {
  if (!decodes(row, needs, options)) {
    // A file may hold them for another command.
    for (const std::string& key : options.flags) {
      if (has_word(kSamplingKeys, key) ||
          (needs.use == Use::Prediction && has_word("num_return_sequences logprobs", key)))
        log::warn("--{} has no effect, since nothing is generated for {}", key, row.title());
    }
    return;
  }
  if (needs.generation_config) adopt_generation_config(folder / "generation_config.json", options);
  if (row.is_sampled() && !options.sampling.temperature)
    options.sampling.temperature = kUsualTemperature;
  if (options.sampling.temperature.value_or(0) == 0) warn_of_greedy_decoding(options);
}

}  // namespace shardtune
