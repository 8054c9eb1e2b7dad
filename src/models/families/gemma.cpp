#include "models/families/gemma.h"

#include <cmath>

namespace shardtune::models {
namespace {

struct Gemma {
  std::string body;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  GemmaStream stream;
  std::vector<SelfAttention> attention;  // of each layer
  GatedFeedForward feed_forward;
};

Value forward(Scope root, const Gemma& c) {
  const GemmaStream& stream = c.stream;
  const Value embedding = c.vocabulary.embed(root, root.tokens().ids, c.hidden);
  Value x = GemmaStream::start(root, GemmaStream::widen(root, embedding, c.hidden));
  for (int64_t i = 0; i < std::ssize(c.attention); ++i) {
    const Scope g = layer_block(root, c.body + ".layers", i);
    Value h = c.attention[i](g.scope("self_attn"), stream.read(g, "input_layernorm", x));
    x = stream.add(g, "post_attention_layernorm", x, h);
    h = c.feed_forward(g.scope("mlp"), stream.read(g, "pre_feedforward_layernorm", x));
    x = stream.add(g, "post_feedforward_layernorm", x, h);
  }
  return stream.read(root, c.body + ".norm", x);
}

}  // namespace

Value GemmaStream::widen(Scope g, Value embedding, int64_t width) {
  // The model was trained with the factor rounded so.
  return g.scale(embedding, g.rounded(std::sqrt(static_cast<float>(width))));
}

Value GemmaStream::read(Scope g, std::string_view name, Value x) const {
  return RmsNorm{epsilon(g), norm.adds_one}(g, name, x);
}

Value GemmaStream::add(Scope g, std::string_view name, Value x, Value branch) const {
  return g.add(x, RmsNorm{norm.epsilon, norm.adds_one, g.headroom()}(g, name, branch));
}

Vocabulary read_gemma_vocabulary(const Config& config) {
  Vocabulary vocabulary = read_vocabulary(config, config.body() + ".embed_tokens", "lm_head", true,
                                          config.token("pad_token_id"));
  vocabulary.head_options.soft_cap = read_soft_cap(config, "final_logit_softcapping");
  return vocabulary;
}

RmsNorm read_gemma_norm(const Config& config) {
  return {.epsilon = config.epsilon("rms_norm_eps", 1e-6), .adds_one = true};
}

SelfAttention read_gemma_attention(const Config& config) {
  config.reject_if_set("use_bidirectional_attention", "it runs as a decoder");
  AttentionShape shape = read_grouped_attention(config);
  shape.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar")));
  const bool bias = config.get("attention_bias", false);
  return {shape, bias, bias};
}

Family read_gemma(const Config& config, std::vector<SelfAttention> layers,
                  const std::string& token_head) {
  const Gemma c{.body = config.body(),
                .vocabulary = read_gemma_vocabulary(config),
                .hidden = config.size("hidden_size"),
                .stream = {read_gemma_norm(config)},
                .attention = std::move(layers),
                .feed_forward = {config.size("intermediate_size"),
                                 config.activation("hidden_activation", "gelu_pytorch_tanh")}};
  return {{.max_positions = config.size("max_position_embeddings"),
           .peft_default_targets = {"q_proj", "v_proj"}},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, token_head)};
}

}  // namespace shardtune::models
