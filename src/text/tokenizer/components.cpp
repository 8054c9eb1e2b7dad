#include "text/tokenizer/components.h"

#include "core/error.h"

namespace shardtune::text {

Items steps_of(const Value& component, std::string_view key) {
  constexpr size_t kMaxSteps = 32;
  if (!component.is_set()) return {};
  if (component["type"] != "Sequence") return {component};
  Items steps;
  for (const Value& part : component[key].items()) {
    for (Value& step : steps_of(part, key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) refuse("a Sequence has over {} {}", kMaxSteps, key);
  }
  return steps;
}

std::string prepend_scheme(const Value& metaspace) {
  if (!metaspace.flag("add_prefix_space", true)) return "never";
  const Value& scheme = metaspace["prepend_scheme"];
  if (!scheme.is_set()) return "always";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse("the prepend_scheme '{}' is not supported", scheme.string());
  }
  return scheme.string();
}

char32_t char_of_byte(uint8_t byte) {
  // Bytes that are not printable in Latin-1 move, in order, to U+0100 and up.
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + byte - 0x7F;
  return byte == 0xAD ? 0x143 : byte;
}

}  // namespace shardtune::text
