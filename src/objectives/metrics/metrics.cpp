#include "objectives/metrics/metrics.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "core/json.h"

namespace shardtune {

bool is_among(const std::vector<std::string>& names, std::string_view metric) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    const size_t open = name.find(kAnyName);
    if (open == std::string_view::npos) return name == metric;
    return metric.starts_with(name.substr(0, open)) &&
           metric.ends_with(name.substr(open + kAnyName.size()));
  });
}

std::optional<double> find_metric(const Metrics& metrics, std::string_view name) {
  for (const auto& [key, value] : metrics) {
    if (key == name) return value;
  }
  return std::nullopt;
}

bool is_score(std::string_view name) {
  return std::ranges::none_of(
      std::array{"loss", "_perplexity", "_mse", "_wer", "_cer", "clipped_ratio"},
      [&](const char* error) { return name.ends_with(error); });
}

std::string to_json_line(const Metrics& metrics) {
  Json row = Json::object();
  for (const auto& [name, value] : metrics) row.set(name, Json::whole_if_exact(value));
  return row.dump(Json::Style::Spaced);
}

}  // namespace shardtune
