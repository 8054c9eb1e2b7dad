#pragma once
// A small decoder, written straight against Scope, for the tests of passes and plans.

#include <fmt/core.h>

#include "models/adapter/lora.h"
#include "ops/scope.h"
#include "plan/plan.h"
#include "quant/quantize.h"

namespace shardtune::test {

struct Toy {
  int blocks = 4;
  int64_t hidden = 32;
  int64_t vocabulary = 64;
  DType dtype = DType::F32;
  float dropout = 0;
  int64_t lora_rank = 4;
  std::string adapted = "_proj";  // Modules whose path has this in it get an adapter.
  bool has_unused_linear = false;

  void block(const Scope& g, Value& x, const Sequences& tokens) const {
    const int64_t head_dim = hidden / 4;
    Value h = g.rms_norm("norm", x, 1e-6F);
    const Value q = g.linear("q_proj", h, hidden);
    const Value k = g.linear("k_proj", h, hidden / 2);
    const Value v = g.linear("v_proj", h, hidden / 2);
    const auto turned =
        g.rope(q, k, tokens.positions, {head_dim, std::vector<float>(head_dim / 2, 0.3F)});
    h = g.attention(turned.first, turned.second, v, tokens, tokens, {4, 2, head_dim, 0.5F, true});
    x = g.add(x, g.linear("o_proj", h, hidden));
    h = g.rms_norm("second_norm", x, 1e-6F);
    const Value gate = g.linear("gate_proj", h, 3 * hidden);
    const Value up = g.linear("up_proj", h, 3 * hidden);
    x = g.add(x, g.linear("down_proj", g.activation(Activation::Silu, gate, up), hidden));
  }

  std::shared_ptr<const Graph> graph() const {
    const auto forward = [this](const Scope& g) {
      const Sequences tokens = g.tokens();
      Value x = g.embed("embed", tokens.ids, vocabulary, hidden);
      if (has_unused_linear) g.linear("stray_proj", x, hidden);
      for (int index = 0; index < blocks; ++index)
        block(g.block(fmt::format("layers.{}", index)), x, tokens);
      const Value rows = g.labelled_rows(g.rms_norm("norm", x, 1e-6F));
      g.head_loss({"head", rows, vocabulary, {.tied_to = "embed"}}, LossKind::CrossEntropy);
    };
    return build_graph(forward, dtype, [this](const Module& module) {
      const Quantization kind = module.quantizable ? Quantization::Nf4 : Quantization::None;
      Treatment treatment{layout_for(kind, true, module.out_features, module.in_features, dtype)};
      if (module.path.find(adapted) != std::string::npos)
        treatment.adapter = lora_for(module, module.path, lora_rank, 2, dropout);
      return treatment;
    });
  }
};

inline PlanRequest request_for(const Target& target, int64_t segments, int64_t length) {
  return {.target = target,
          .limits = {.tokens = segments * length,
                     .segments = segments,
                     .labels = segments * length,
                     .longest = length},
          .programs = {{.name = "train", .trains = true, .captured = true}}};
}

}  // namespace shardtune::test
