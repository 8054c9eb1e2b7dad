#include "models/multimodal.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace shardtune::models {

std::span<const Multimodal> multimodal_rows() {
  static constexpr auto kRows = std::to_array<Multimodal>({
      {"gemma3", "gemma3_text", "model.language_model", true, "Gemma3", "final_logit_softcapping"},
      {"gemma4", "gemma4_text", "model.language_model", true},
      {"gemma4_unified", "gemma4_unified_text", "model.language_model", true},
      {"idefics3", "llama", "model.text_model"},
      {"mistral3", "mistral ministral3", "model.language_model", true},
      {"qwen3_5", "qwen3_5_text", "model.language_model", false, "Qwen3_5"},
      {"qwen3_5_moe", "qwen3_5_moe_text", "model.language_model"},
  });
  return kRows;
}

JsonObject text_config_of(const Multimodal& row, const Config& whole) {
  const Config own(whole.get<JsonObject>("text_config"));
  const std::vector<std::string> types = split_words(row.text_types);
  const auto type = own.get("model_type", types.front());
  if (std::ranges::count(types, type) == 0)
    own.reject("model_type", fmt::format("{} holds {}", row.type, join(types, " or ")));

  Json text = own.json();
  text.set("model_type", type);
  // The head is the whole model's, so the text model's settings for it do not apply. But a stored
  // head overrules a tie, and without the weights it is the text model that tells of one.
  constexpr const char* kTie = "tie_word_embeddings";
  if (whole.has(kTie) || whole.store() != nullptr)
    text.set(kTie, whole.get(kTie, row.tied_by_default));
  text.erase(std::string(row.ignored_key));
  if (whole.has("eos_token_id")) text.set("eos_token_id", whole.get<Json>("eos_token_id"));
  return {text, own.source()};
}

void wrap(const Multimodal& row, Family& family) {
  family.facts.text_model = row.text_model;
  family.facts.classifier_stem = row.classifier_stem;
  family.facts.peft_default_targets.clear();
  family.facts.has_own_classifier = row.classifier_stem.empty();
  family.heads.erase(Head::Token);
}

}  // namespace shardtune::models
