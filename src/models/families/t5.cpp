// T5 and Flan-T5. Scores are not scaled, and positions enter as a bias on them.

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "models/family.h"

namespace shardtune::models {
namespace {

struct T5 {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t encoder_layers = 0;
  int64_t decoder_layers = 0;
  int64_t buckets = 0;
  int64_t reach = 0;  // every greater distance shares the last bucket
  float norm_eps = 0;
  bool gated = false;
  Activation activation = Activation::Relu;
  float output_scale = 1;
  EmbedOptions source_embedding;
  EmbedOptions target_embedding;
  HeadOptions head;
};

// Near distances have a bucket each, and far ones share them on a log scale. The encoder keeps half
// of the buckets for keys that come after the query.
int64_t bucket_of(int64_t key_minus_query, bool causal, int64_t buckets, int64_t reach) {
  if (!causal) buckets /= 2;
  const int64_t side = !causal && key_minus_query > 0 ? buckets : 0;
  const int64_t distance =
      causal ? std::max<int64_t>(-key_minus_query, 0) : std::abs(key_minus_query);
  const int64_t exact = buckets / 2;
  if (distance < exact) return side + distance;
  // In fp32, as the model was trained: some distances fall exactly on an edge.
  const float share =
      std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
      static_cast<float>(std::log(static_cast<double>(reach) / static_cast<double>(exact)));
  const auto far = static_cast<int64_t>(share * static_cast<float>(buckets - exact));
  return side + std::min(exact + far, buckets - 1);
}

RelativeBias relative_bias(const T5& c, std::string_view stack, bool causal) {
  return {fmt::format("{}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", stack),
          {c.buckets, c.heads},
          [causal, heads = c.heads, buckets = c.buckets,
           reach = c.reach](const std::vector<float>& stored) {
            std::vector<float> table;
            for (int64_t offset = -reach; offset <= reach; ++offset) {
              const auto row = stored.begin() + bucket_of(offset, causal, buckets, reach) * heads;
              table.insert(table.end(), row, row + heads);
            }
            return table;
          }};
}

// The residual stream outgrows fp16, so there it is held smaller. The linears that add to it have
// no bias, and only norms read it.
Value to_stream(Scope g, Value x) { return g.scale(x, g.headroom()); }

Value read_stream(Scope g, std::string_view norm, const T5& c, Value x) {
  return g.rms_norm(norm, x, c.norm_eps * g.headroom() * g.headroom());
}

AttentionShape unscaled(const T5& c) {
  return {.heads = c.heads, .kv_heads = c.heads, .head_dim = c.head_dim};
}

Value self_attention(Scope g, const T5& c, Value x, const Sequences& rows, const RelativeBias& bias,
                     bool causal) {
  AttentionShape shape = unscaled(c);
  shape.causal = causal;
  shape.bias_reach = c.reach;
  const Scope attn = g.scope("SelfAttention");
  Value h = read_stream(g, "layer_norm", c, x);
  const Value q = attn.linear("q", h, c.heads * c.head_dim);
  const Value k = attn.linear("k", h, c.heads * c.head_dim);
  const Value v = attn.linear("v", h, c.heads * c.head_dim);
  h = attn.attention(q, k, v, rows, rows, shape, &bias);
  return g.add(x, attn.linear("o", to_stream(g, h), c.hidden));
}

Value cross_attention(Scope g, const T5& c, Value x, Value encoded) {
  const Scope attn = g.scope("EncDecAttention");
  const Value q = attn.linear("q", read_stream(g, "layer_norm", c, x), c.heads * c.head_dim);
  const Value k = attn.linear("k", encoded, c.heads * c.head_dim);
  const Value v = attn.linear("v", encoded, c.heads * c.head_dim);
  const Value h = attn.attention(q, k, v, g.tokens(), g.source(), unscaled(c));
  return g.add(x, attn.linear("o", to_stream(g, h), c.hidden));
}

Value feed_forward(Scope g, const T5& c, Value x) {
  const Scope mlp = g.scope("DenseReluDense");
  Value h = read_stream(g, "layer_norm", c, x);
  const Value first = mlp.linear(c.gated ? "wi_0" : "wi", h, c.ffn_width);
  h = mlp.activation(c.activation, first, c.gated ? mlp.linear("wi_1", h, c.ffn_width) : Value());
  // transformers never quantizes this one, for its very large values.
  return g.add(x, mlp.linear("wo", to_stream(g, h), c.hidden, {.quantizable = false}));
}

Value encode(Scope g, const T5& c) {
  const Sequences source = g.source();
  const RelativeBias bias = relative_bias(c, "encoder", false);
  Value x =
      to_stream(g, g.embed("embed_tokens", source.ids, c.vocabulary, c.hidden, c.source_embedding));
  for (int64_t i = 0; i < c.encoder_layers; ++i) {
    const Scope block = layer_block(g, "block", i);
    x = self_attention(block.scope("layer.0"), c, x, source, bias, false);
    x = feed_forward(block.scope("layer.1"), c, x);
  }
  return read_stream(g, "final_layer_norm", c, x);
}

Value decode(Scope g, const T5& c, Value encoded) {
  const Sequences tokens = g.tokens();
  const RelativeBias bias = relative_bias(c, "decoder", true);
  Value x =
      to_stream(g, g.embed("embed_tokens", tokens.ids, c.vocabulary, c.hidden, c.target_embedding));
  for (int64_t i = 0; i < c.decoder_layers; ++i) {
    const Scope block = layer_block(g, "block", i);
    x = self_attention(block.scope("layer.0"), c, x, tokens, bias, true);
    x = cross_attention(block.scope("layer.1"), c, x, encoded);
    x = feed_forward(block.scope("layer.2"), c, x);
  }
  return read_stream(g, "final_layer_norm", c, x);
}

Value forward(Scope root, const T5& c) {
  return decode(root.scope("decoder"), c, encode(root.scope("encoder"), c));
}

HeadSpec head_of(const T5& c) {
  return {"lm_head", c.head, [factor = c.output_scale](Scope root, Value x) {
            return factor == 1 ? x : root.scale(x, factor);
          }};
}

// The original has a tied head and scales what enters it. Later models have neither, which older
// files say with tie_word_embeddings and newer ones with scale_decoder_outputs.
void read_tying(const Config& config, T5& c) {
  const bool may_tie = config.get("tie_word_embeddings", true);
  const bool scaled = config.get("scale_decoder_outputs", true) && may_tie;
  std::vector<std::string> group = {"shared", "encoder.embed_tokens", "decoder.embed_tokens"};
  if (scaled || (may_tie && config.store() != nullptr)) {
    group.emplace_back("lm_head");
    c.head.tied_to = config.tied_to("lm_head", group);
  }
  c.source_embedding.tied_to = config.tied_to("encoder.embed_tokens", group);
  c.target_embedding.tied_to = config.tied_to("decoder.embed_tokens", group);
  c.source_embedding.token_table = c.target_embedding.token_table = "shared";
  c.head.token_table = c.head.tied_to.empty() ? "lm_head" : "shared";
  if (scaled) c.output_scale = static_cast<float>(1 / std::sqrt(c.hidden));
}

void read_feed_forward(const Config& config, T5& c) {
  constexpr std::string_view kGated = "gated-";
  const auto kind = config.get<std::string>("feed_forward_proj", "relu");
  const std::string function = kind.starts_with(kGated) ? kind.substr(kGated.size()) : kind;
  c.gated = config.get("is_gated_act", kind.starts_with(kGated));
  c.activation = config.activation("dense_act_fn", kind == "gated-gelu" ? "gelu_new" : function);
}

}  // namespace

Family read_t5(const Config& config) {
  T5 c{.vocabulary = config.size("vocab_size"),
       .hidden = config.size("d_model"),
       .ffn_width = config.size("d_ff"),
       .heads = config.size("num_heads"),
       .head_dim = config.size("d_kv"),
       .encoder_layers = config.layers("num_layers"),
       .decoder_layers = config.layers("num_decoder_layers", config.layers("num_layers")),
       .buckets = config.size("relative_attention_num_buckets", 32),
       .reach = config.size("relative_attention_max_distance", 128),
       .norm_eps = config.epsilon("layer_norm_epsilon", 1e-6)};
  if (c.buckets < 4 || c.reach <= c.buckets / 2) {
    refuse(
        "{}: relative_attention_num_buckets ({}) must be at least 4, and under twice "
        "relative_attention_max_distance ({})",
        config.source(), c.buckets, c.reach);
  }
  read_feed_forward(config, c);
  read_tying(config, c);
  return {.facts = {.source = Source::Text,
                    .pad_id = 0,
                    .decoder_start_id = config.token("pad_token_id", 0),
                    .peft_default_targets = {"q", "v"}},
          .body = [c](Scope root) { return forward(root, c); },
          .heads = {{Head::Vocabulary, head_of(c)}}};
}

}  // namespace shardtune::models
