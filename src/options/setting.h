#pragma once
// A key and its value as the user wrote them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

struct Setting {
  std::string key;
  std::vector<std::string> values;  // none for null
  bool is_list = false;
  std::string origin;      // such as "run.yaml:3", or "command line"
  bool overrides = false;  // a flag, which wins over the file
  // A map's entries, or a list's items that are not plain values. Only other trainers' keys nest.
  std::vector<Setting> members;

  bool is_null() const { return values.empty() && members.empty(); }
  std::string text() const;
  // Null if it is absent or null.
  const Setting* member(std::string_view name) const;
  // "run.yaml:3: lora_r: 8", for messages.
  std::string describe() const;
};

std::optional<bool> parse_boolean(std::string_view text);
std::optional<double> parse_number(std::string_view text);

}  // namespace shardtune
