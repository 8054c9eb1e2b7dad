// Gemma 3: a norm before and after each branch, and windows in five layers of six.

#include <cmath>

#include "models/blocks.h"
#include "models/family.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

struct Gemma {
  std::string body;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  RmsNorm norm;
  std::vector<SelfAttention> attention;  // of each layer
  GatedFeedForward feed_forward;
};

Value forward(Scope root, const Gemma& c) {
  // The model was trained with the factor rounded so.
  Value x = root.scale(c.vocabulary.embed(root, root.tokens().ids, c.hidden),
                       root.rounded(std::sqrt(static_cast<float>(c.hidden))));
  for (int64_t i = 0; i < std::ssize(c.attention); ++i) {
    const Scope g = layer_block(root, c.body + ".layers", i);
    Value h = c.attention[i](g.scope("self_attn"), c.norm(g, "input_layernorm", x));
    x = g.add(x, c.norm(g, "post_attention_layernorm", h));
    h = c.feed_forward(g.scope("mlp"), c.norm(g, "pre_feedforward_layernorm", x));
    x = g.add(x, c.norm(g, "post_feedforward_layernorm", h));
  }
  return c.norm(root, c.body + ".norm", x);
}

std::vector<SelfAttention> read_gemma_layers(const Config& config, const RmsNorm& norm) {
  AttentionShape shape = read_grouped_attention(config);
  shape.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar")));
  const bool bias = config.get("attention_bias", false);
  const Rope full = read_rope_of(config, {kFullLayers, "rope_theta", 1e6}, shape.head_dim);
  const Rope sliding = read_rope_of(
      config, {kSlidingLayers, "rope_local_base_freq", 1e4, /*is_scaled=*/false}, shape.head_dim);
  const int64_t period = config.size("sliding_window_pattern");
  std::vector<SelfAttention> layers;
  for (const int64_t window : windows_of_layers(
           config, read_window(config), [&](int64_t layer) { return (layer + 1) % period != 0; })) {
    shape.window = window;
    layers.push_back({shape, bias, bias, norm, window > 0 ? sliding : full});
  }
  return layers;
}

}  // namespace

const char* const kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
  "max_position_embeddings": 131072, "sliding_window_pattern": 6,
  "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

// attn_logit_softcapping is passed over, as transformers does for this family.
Family read_gemma3(const Config& config) {
  config.reject_if_set("use_bidirectional_attention", "it runs as a decoder");
  config.reject_if_set("final_logit_softcapping", "logits are not capped");
  const RmsNorm norm{.epsilon = config.epsilon("rms_norm_eps", 1e-6), .adds_one = true};
  const Gemma c{.body = config.body(),
                .vocabulary = read_vocabulary(config, config.body() + ".embed_tokens", "lm_head",
                                              true, config.token("pad_token_id")),
                .hidden = config.size("hidden_size"),
                .norm = norm,
                .attention = read_gemma_layers(config, norm),
                .feed_forward = {config.size("intermediate_size"),
                                 config.activation("hidden_activation", "gelu_pytorch_tanh")}};
  return {.facts = {.max_positions = config.size("max_position_embeddings"),
                    .peft_default_targets = {"q_proj", "v_proj"},
                    .classifier_stem = "Gemma3Text"},
          .body = [c](Scope root) { return forward(root, c); },
          .heads = decoder_heads(c.vocabulary, ""),
          .overflows_fp16 = true};
}

}  // namespace shardtune::models
