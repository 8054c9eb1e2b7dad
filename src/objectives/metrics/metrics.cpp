#include "objectives/metrics/metrics.h"

#include <fmt/core.h>

#include <cmath>

#include "core/text.h"

namespace shardtune {

std::optional<double> find_metric(const Metrics& metrics, std::string_view name) {
  for (const auto& [key, value] : metrics) {
    if (key == name) return value;
  }
  return std::nullopt;
}

std::string to_json_line(const Metrics& metrics) {
  std::vector<std::string> members;
  for (const auto& [name, value] : metrics) {
    members.push_back(std::isfinite(value) ? fmt::format("\"{}\": {}", name, value)
                                           : fmt::format("\"{}\": null", name));
  }
  return "{" + join(members) + "}";
}

}  // namespace shardtune
