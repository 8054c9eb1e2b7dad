// Llama and the Mistral line.

#include "export/gguf/architecture.h"
#include "models/rope.h"

namespace shardtune::gguf {

Architecture llama(const Outline& model) {
  Architecture result = decoder("llama", model);
  const auto& [attention, rope] = model.first();
  add_rope_scaling(result, rope, OtherScaling::AsFactors);
  // llama.cpp rotates neighbours here, where transformers rotates a head's two halves.
  const int64_t head = attention.head_dim;
  result.arrangements = {{"attn_q", {swapped(attention.heads * head, 2, head / 2)}},
                         {"attn_k", {swapped(attention.kv_heads * head, 2, head / 2)}}};
  return result;
}

Architecture mixtral(const Outline& model) {
  Architecture result = llama(model);
  add_experts(result, models::read_mixture(model.config, {}, "", ""));
  return result;
}

Architecture ministral3(const Outline& model) {
  Architecture result = llama(model);
  result.name = "mistral3";
  const models::Config rope = models::rope_settings_of(model.config);
  result.settings["attention.temperature_scale"] = real(rope.get<double>("llama_4_scaling_beta"));
  result.settings["rope.scaling.original_context_length"] =
      count(rope.size("original_max_position_embeddings"));
  return result;
}

}  // namespace shardtune::gguf
