#include "options/setting.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace shardtune {

std::string Setting::text() const { return join(values); }

const Setting* Setting::member(std::string_view name) const {
  const auto found = std::ranges::find(members, name, &Setting::key);
  return found == members.end() || found->is_null() ? nullptr : &*found;
}

std::string Setting::describe() const {
  if (!members.empty()) return fmt::format("{}: {}", origin, key);
  return fmt::format("{}: {}: {}", origin, key, values.empty() ? "null" : text());
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  if (has_word("true yes on 1", word)) return true;
  if (has_word("false no off 0", word)) return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  std::string digits(text.starts_with('+') ? text.substr(1) : text);
  std::erase(digits, '_');
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace shardtune
