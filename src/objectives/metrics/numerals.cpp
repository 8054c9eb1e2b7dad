#include "objectives/metrics/numerals.h"

#include <algorithm>

#include "core/text.h"
#include "text/unicode.h"

namespace shardtune::metrics {

std::optional<std::string> whole_number(std::string_view numeral, int power) {
  std::string digits;
  std::optional<size_t> point;
  for (size_t at = 0; at < numeral.size(); at += text::char_at(numeral, at).size) {
    const char32_t code = text::char_at(numeral, at).code;
    if (const int value = text::digit_value(code); value >= 0) {
      digits += static_cast<char>('0' + value);
    } else if (code == '.' && !point) {
      point = digits.size();
    } else {
      return std::nullopt;
    }
  }
  const size_t length = point.value_or(digits.size()) + power;
  if (digits.empty() || digits.find_first_not_of('0', length) != kNowhere) return std::nullopt;
  digits.resize(length, '0');
  const size_t first = digits.find_first_not_of('0');
  return first == kNowhere ? "0" : digits.substr(first);
}

std::string add_numerals(std::string a, std::string b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(0, a.size() - b.size(), '0');
  int carry = 0;
  for (size_t i = a.size(); i-- > 0;) {
    const int sum = (a[i] - '0') + (b[i] - '0') + carry;
    a[i] = static_cast<char>('0' + sum % 10);
    carry = sum / 10;
  }
  return carry > 0 ? '1' + a : a;
}

}  // namespace shardtune::metrics
