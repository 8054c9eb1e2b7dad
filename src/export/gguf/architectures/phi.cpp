// Phi-3 and Phi-4.

#include "export/gguf/architecture.h"

namespace shardtune::gguf {

Architecture phi3(const Outline& model) {
  Architecture result = decoder("phi3", model);
  result.names["self_attn.qkv_proj"] = "attn_qkv";
  result.names["mlp.gate_up_proj"] = "ffn_up";
  const Rope& rope = model.first().rope;
  add_rope_scaling(result, rope, OtherScaling::Refused);
  if (rope.long_frequencies.empty()) return result;

  const double theta = rope.formula.theta;
  result.settings["rope.scaling.original_context_length"] = count(rope.short_length);
  result.constants = {rope_factors("rope_factors_short.weight", theta, rope.frequencies),
                      rope_factors("rope_factors_long.weight", theta, rope.long_frequencies)};
  return result;
}

}  // namespace shardtune::gguf
