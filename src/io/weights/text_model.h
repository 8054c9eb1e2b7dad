#pragma once
// The two ways to name what is in a multimodal model's text model.

#include <string>
#include <string_view>

namespace shardtune {

// As transformers has it in memory.
inline constexpr std::string_view kTextModel = "model.language_model.";

// Many folders are published with the whole language model, head and all, as one part.
inline std::string as_one_part(std::string_view name) {
  if (name.starts_with("lm_head")) return std::string("language_model.").append(name);
  if (!name.starts_with(kTextModel)) return std::string(name);
  return std::string("language_model.model.").append(name.substr(kTextModel.size()));
}

}  // namespace shardtune
