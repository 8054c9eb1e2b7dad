// Ministral 3: Mistral, with queries that grow for each context's length that lies before them.

#include <cmath>

#include "models/families/llama.h"
#include "models/rope.h"

namespace shardtune::models {

const char* const kMinistral3Defaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
  "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
  "max_position_embeddings": 262144, "sliding_window": null,
  "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 11,
  "rope_parameters": {
    "type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
    "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";

Family read_ministral3(const Config& config) {
  config.reject_if_set("layer_types", "all of its layers are alike");
  const Config rope = rope_settings_of(config);
  const auto beta = rope.get<double>("llama_4_scaling_beta");
  const int64_t context = rope.size("original_max_position_embeddings");
  const auto query_scale = [=](int32_t position) {
    const int64_t contexts_before = position / context;
    return static_cast<float>(1 + beta * std::log1p(contexts_before));
  };
  return read_variant(config,
                      {.windows = windows_of_layers(config, read_window(config), every_layer),
                       .query_scale = query_scale});
}

}  // namespace shardtune::models
