#include "infer/stop_strings.h"

#include <algorithm>

namespace shardtune {

StopStrings::StopStrings(std::vector<std::string> strings, Tokenizer tokenizer, Specials specials)
    : strings_(std::move(strings)), tokenizer_(std::move(tokenizer)), specials_(specials) {}

bool StopStrings::ends(std::span<const int32_t> ids) const {
  if (!tokenizer_ || strings_.empty()) return false;
  // A token that is printed has a byte or more. The first few may lose a space or a character.
  constexpr size_t kSpareTokens = 4;
  size_t wanted = std::ranges::max(strings_, {}, &std::string::size).size() + kSpareTokens;
  auto first = ids.end();
  while (first != ids.begin() && wanted > 0) {
    const int32_t id = *--first;
    const bool is_hidden = specials_ == Specials::Without && tokenizer_->is_special(id);
    if (!is_hidden && !tokenizer_->token(id).empty()) --wanted;
  }
  const std::string tail = tokenizer_->decode({first, ids.end()}, specials_);
  return cut(tail).size() < tail.size();
}

std::string_view StopStrings::cut(std::string_view text) const {
  size_t end = text.size();
  for (const std::string& stop : strings_) end = std::min(end, text.find(stop));
  return text.substr(0, end);
}

std::string_view StopStrings::settled(std::string_view text) const {
  const std::string_view kept = cut(text);
  for (size_t end = 0; end < kept.size(); ++end) {
    const auto begins = [&](const std::string& stop) { return stop.starts_with(text.substr(end)); };
    if (std::ranges::any_of(strings_, begins)) return kept.substr(0, end);
  }
  return kept;
}

}  // namespace shardtune
