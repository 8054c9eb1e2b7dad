#pragma once
// Figures that a run reports.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardtune {

// Named figures, in the order that they are shown.
using Metrics = std::vector<std::pair<std::string, double>>;

// In a list of the metrics that there may be, it stands for a name that only the run will know.
inline constexpr std::string_view kAnyName = "NAME";
bool is_among(const std::vector<std::string>& names, std::string_view metric);

std::optional<double> find_metric(const Metrics& metrics, std::string_view name);

// Whether a metric of that name is best when high.
bool is_score(std::string_view name);

// One JSON object. A figure that is not finite becomes null.
std::string to_json_line(const Metrics& metrics);

}  // namespace shardtune
