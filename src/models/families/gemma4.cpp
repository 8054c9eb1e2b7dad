// Gemma 4: layers that share keys, an embedding for each layer, and experts beside the dense
// feed-forward. Each is optional.

#include "models/families/gemma4.h"

#include <cmath>
#include <map>
#include <numbers>

namespace shardtune::models {
namespace {

struct KeysAndValues {
  Value k, v;
};

Value shared_attention(Scope g, const Gemma4& c, const Gemma4Layer& layer, Value x,
                       KeysAndValues& shared) {
  const Sequences tokens = g.tokens();
  const AttentionShape& shape = layer.attention;
  const RmsNorm& norm = c.stream.norm;
  const LinearOptions options{.bias = c.attention_bias};
  Value q = g.linear("q_proj", x, shape.heads * shape.head_dim, options);
  Value k;
  if (!layer.shares_keys) {
    k = g.linear("k_proj", x, shape.kv_heads * shape.head_dim, options);
    const Value v = layer.keys_are_values ? k : g.linear("v_proj", x, g.width(k), options);
    shared.v = g.normalize(v, norm.epsilon, shape.head_dim);
    k = norm(g, "k_norm", k, shape.head_dim);
  }
  std::tie(q, k) = g.rope(norm(g, "q_norm", q, shape.head_dim), k, tokens.positions, layer.rope);
  if (k) shared.k = k;
  return g.linear("o_proj", g.attention(q, shared.k, shared.v, tokens, tokens, shape), c.hidden,
                  options);
}

Value beside_experts(Scope g, const Gemma4& c, const Mixture& mixture, Value x, Value dense) {
  const Value unit =
      g.normalize(x, c.stream.epsilon(g), 0, 1 / std::sqrt(static_cast<float>(c.hidden)));
  const Routing routing = mixture.route(g, g.scale_columns("router.scale", unit, c.hidden));
  const Value weights = g.scale_columns(
      "router.per_expert_scale", g.expert_weights(routing, mixture.weighing), mixture.experts);
  const Value sparse =
      mixture.mix(g, c.stream.read(g, "pre_feedforward_layernorm_2", x), routing, weights);
  dense = c.stream.norm(g, "post_feedforward_layernorm_1", dense);
  return g.add(dense, c.stream.norm(g, "post_feedforward_layernorm_2", sparse));
}

// One for each layer, from a table of its own and from the token's embedding.
std::vector<Value> layer_inputs(Scope body, const Gemma4& c, Value embedding) {
  const int64_t width = c.layer_input_width;
  if (width == 0) return {};
  const int64_t all = width * std::ssize(c.layers);
  const Value own = body.embed("embed_tokens_per_layer", body.tokens().ids, c.layer_input_rows, all,
                               {.padding_id = c.vocabulary.embed_options.padding_id});
  Value projected = body.linear("per_layer_model_projection", embedding, all);
  projected = body.scale(projected, 1 / std::sqrt(static_cast<float>(c.hidden)));
  projected = c.stream.norm(body, "per_layer_projection_norm", projected, width);
  const Value sum = body.add(projected, GemmaStream::widen(body, own, width));
  return body.split(body.scale(sum, 1 / std::numbers::sqrt2_v<float>),
                    std::vector(c.layers.size(), width));
}

Value add_layer_input(Scope g, const Gemma4& c, Activation activation, Value x, Value input) {
  const Value gate =
      g.scale(g.linear("per_layer_input_gate", x, c.layer_input_width), 1 / g.headroom());
  const Value h = g.linear("per_layer_projection", g.activation(activation, gate, input), c.hidden);
  return c.stream.add(g, "post_per_layer_input_norm", x, h);
}

}  // namespace

Value forward(Scope root, const Gemma4& c) {
  const GemmaStream& stream = c.stream;
  Value x =
      GemmaStream::widen(root, c.vocabulary.embed(root, root.tokens().ids, c.hidden), c.hidden);
  const std::vector<Value> inputs = layer_inputs(root.scope(c.body), c, x);
  x = GemmaStream::start(root, x);
  std::map<int64_t, KeysAndValues> by_window;
  for (int64_t i = 0; i < std::ssize(c.layers); ++i) {
    const Gemma4Layer& layer = c.layers[i];
    const Scope g = layer_block(root, c.body + ".layers", i);
    Value h = shared_attention(g.scope("self_attn"), c, layer, stream.read(g, "input_layernorm", x),
                               by_window[layer.attention.window]);
    x = stream.add(g, "post_attention_layernorm", x, h);
    h = layer.feed_forward(g.scope("mlp"), stream.read(g, "pre_feedforward_layernorm", x));
    if (c.mixture) h = beside_experts(g, c, *c.mixture, x, h);
    x = stream.add(g, "post_feedforward_layernorm", x, h);
    if (!inputs.empty()) x = add_layer_input(g, c, layer.feed_forward.activation, x, inputs[i]);
    x = g.scale_columns("layer_scalar", x, 1);
  }
  return stream.read(root, c.body + ".norm", x);
}

}  // namespace shardtune::models
