#include "io/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>

#include "core/error.h"

namespace shardtune {
namespace {

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

[[noreturn]] void refuse_pattern(std::string_view pattern, int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  refuse("cannot use the regular expression \"{}\": {}", pattern,
         reinterpret_cast<const char*>(message.data()));
}

std::optional<std::string> match(std::string_view pattern, std::string_view text, uint32_t flags) {
  int error = 0;
  PCRE2_SIZE position = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(units_of(pattern), pattern.size(), flags, &error, &position, nullptr),
      pcre2_code_free);
  if (!code) refuse_pattern(pattern, error);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create_from_pattern(code.get(), nullptr), pcre2_match_data_free);
  const ptrdiff_t groups =
      pcre2_match(code.get(), units_of(text), text.size(), 0, 0, data.get(), nullptr);
  if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (groups <= 0) refuse_pattern(pattern, static_cast<int>(groups));
  const PCRE2_SIZE* last = pcre2_get_ovector_pointer(data.get()) + 2 * (groups - 1);
  return std::string(text.substr(last[0], last[1] - last[0]));
}

}  // namespace

std::optional<std::string> match_start(std::string_view pattern, std::string_view text) {
  return match(pattern, text, PCRE2_ANCHORED);
}

bool matches_whole(std::string_view pattern, std::string_view text) {
  return match(pattern, text, PCRE2_ANCHORED | PCRE2_ENDANCHORED).has_value();
}

}  // namespace shardtune
