#include "objectives/metrics/metrics.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "core/json.h"

namespace shardtune {

std::optional<double> find_metric(const Metrics& metrics, std::string_view name) {
  for (const auto& [key, value] : metrics) {
    if (key == name) return value;
  }
  return std::nullopt;
}

bool is_score(std::string_view name) {
  return std::ranges::none_of(std::array{"loss", "_perplexity", "_mse", "_wer", "_cer"},
                              [&](const char* error) { return name.ends_with(error); });
}

std::string to_json_line(const Metrics& metrics) {
  Json row = Json::object();
  for (const auto& [name, value] : metrics) row.set(name, Json::whole_if_exact(value));
  return row.dump(Json::Style::Spaced);
}

}  // namespace shardtune
