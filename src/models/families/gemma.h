#pragma once
// What Gemma's generations share: a scaled embedding, and a norm before and after each branch.

#include "models/blocks.h"
#include "models/family.h"

namespace shardtune::models {

// The way into the residual stream and out of it. The stream outgrows fp16, so there it is held
// smaller. Only norms read it, which undo that.
struct GemmaStream {
  RmsNorm norm;

  // The embedding times sqrt(its width), at its true size.
  static Value widen(Scope g, Value embedding, int64_t width);
  static Value start(Scope g, Value x) { return g.scale(x, g.headroom()); }
  float epsilon(Scope g) const { return norm.epsilon * g.headroom() * g.headroom(); }
  Value read(Scope g, std::string_view name, Value x) const;
  // x + the norm `name` of `branch`.
  Value add(Scope g, std::string_view name, Value x, Value branch) const;
};

// With its tie and the cap on its logits.
Vocabulary read_gemma_vocabulary(const Config& config);

// Gemma 2 and 3, which differ only in their attention.
RmsNorm read_gemma_norm(const Config& config);
SelfAttention read_gemma_attention(const Config& config);
Family read_gemma(const Config& config, std::vector<SelfAttention> layers,
                  const std::string& token_head);

}  // namespace shardtune::models
