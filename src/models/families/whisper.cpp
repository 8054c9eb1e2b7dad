// Whisper: two convolutions over log-mel frames, then a pre-norm encoder and decoder.

#include "models/family.h"

namespace shardtune::models {
namespace {

constexpr float kNormEps = 1e-5F;
constexpr int64_t kFramesPerRow = 2;
const LinearOptions kBiased{.bias = true};

struct Stack {
  int64_t layers = 0;
  int64_t ffn_width = 0;
  int64_t positions = 0;
  AttentionShape attention;
};

struct Whisper {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t mel_bins = 0;
  Activation activation = Activation::Gelu;
  Stack encoder;
  Stack decoder;
};

Value attend(Scope g, const Whisper& c, Value x, const Sequences& queries, Value memory,
             const Sequences& keys, const AttentionShape& shape) {
  const Value q = g.linear("q_proj", x, c.hidden, kBiased);
  const Value k = g.linear("k_proj", memory, c.hidden);
  const Value v = g.linear("v_proj", memory, c.hidden, kBiased);
  return g.linear("out_proj", g.attention(q, k, v, queries, keys, shape), c.hidden, kBiased);
}

Value self_attention(Scope g, const Whisper& c, const Stack& stack, Value x,
                     const Sequences& rows) {
  const Value h = g.layer_norm("self_attn_layer_norm", x, kNormEps);
  return g.add(x, attend(g.scope("self_attn"), c, h, rows, h, rows, stack.attention));
}

Value cross_attention(Scope g, const Whisper& c, Value x, Value encoded) {
  AttentionShape shape = c.decoder.attention;
  shape.causal = false;
  const Value h = g.layer_norm("encoder_attn_layer_norm", x, kNormEps);
  return g.add(x, attend(g.scope("encoder_attn"), c, h, g.tokens(), encoded, g.source(), shape));
}

Value feed_forward(Scope g, const Whisper& c, const Stack& stack, Value x) {
  Value h = g.layer_norm("final_layer_norm", x, kNormEps);
  h = g.activation(c.activation, g.linear("fc1", h, stack.ffn_width, kBiased));
  return g.add(x, g.linear("fc2", h, c.hidden, kBiased));
}

Value encode(Scope g, const Whisper& c) {
  const Sequences source = g.source();
  Value x = g.features(c.mel_bins, kFramesPerRow);
  x = g.activation(Activation::Gelu, g.convolution("conv1", x, c.hidden, 1));
  x = g.activation(Activation::Gelu, g.convolution("conv2", x, c.hidden, kFramesPerRow));
  x = g.embed("embed_positions", source.positions, c.encoder.positions, c.hidden, {.addend = x});
  for (int64_t i = 0; i < c.encoder.layers; ++i) {
    const Scope block = layer_block(g, "layers", i);
    x = self_attention(block, c, c.encoder, x, source);
    x = feed_forward(block, c, c.encoder, x);
  }
  return g.layer_norm("layer_norm", x, kNormEps);
}

Value forward(Scope root, const Whisper& c) {
  const Value encoded = encode(root.scope("model.encoder"), c);
  const Scope g = root.scope("model.decoder");
  const Sequences tokens = g.tokens();
  Value x = c.vocabulary.embed(root, tokens.ids, c.hidden);
  x = g.embed("embed_positions", tokens.positions, c.decoder.positions, c.hidden, {.addend = x});
  for (int64_t i = 0; i < c.decoder.layers; ++i) {
    const Scope block = layer_block(g, "layers", i);
    x = self_attention(block, c, c.decoder, x, tokens);
    x = cross_attention(block, c, x, encoded);
    x = feed_forward(block, c, c.decoder, x);
  }
  return g.layer_norm("layer_norm", x, kNormEps);
}

Stack read_stack(const Config& config, const std::string& name, int64_t positions, bool causal) {
  const std::string heads = name + "_attention_heads";
  return {
      .layers = config.layers(name + "_layers"),
      .ffn_width = config.size(name + "_ffn_dim"),
      .positions = positions,
      .attention = scaled_attention(config.size(heads), config.quotient("d_model", heads), causal)};
}

}  // namespace

Family read_whisper(const Config& config) {
  config.reject_if_set("scale_embedding", "no Whisper model scales its embeddings");
  const Whisper c{
      .vocabulary = read_vocabulary(config, "model.decoder.embed_tokens", "proj_out", true,
                                    config.token("pad_token_id")),
      .hidden = config.size("d_model"),
      .mel_bins = config.size("num_mel_bins", 80),
      .activation = config.activation("activation_function", "gelu"),
      .encoder = read_stack(config, "encoder", config.size("max_source_positions", 1500), false),
      .decoder = read_stack(config, "decoder", config.size("max_target_positions", 448), true)};
  return {{.source = Source::Audio,
           .max_positions = c.decoder.positions,
           .decoder_start_id = 50257,
           .mel_bins = c.mel_bins,
           .source_rows = c.encoder.positions,
           .peft_default_targets = {"q_proj", "v_proj"}},
          [c](Scope root) { return forward(root, c); },
          {{Head::Vocabulary, c.vocabulary.head_spec()}}};
}

}  // namespace shardtune::models
