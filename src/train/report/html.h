#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace shardtune::report {

inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      html += fmt::format("&#{};", static_cast<int>(c));
    } else {
      html += c;
    }
  }
  return html;
}

}  // namespace shardtune::report
