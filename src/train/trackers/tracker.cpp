#include "train/trackers/tracker.h"

#include <fmt/core.h>

namespace shardtune::trackers {

int64_t step_of(const Metrics& row) {
  return static_cast<int64_t>(find_metric(row, "step").value_or(0));
}

Metrics tagged(const Metrics& row) {
  using report::kEvalPrefix;
  const std::string group = find_metric(row, "eval_loss") ? "eval/" : "train/";
  Metrics tags;
  for (const auto& [name, value] : row) {
    if (name == "step") continue;
    tags.emplace_back(group + name.substr(name.starts_with(kEvalPrefix) ? kEvalPrefix.size() : 0),
                      value);
  }
  return tags;
}

RunId::RunId(const Run& run, std::string_view service)
    : file_(run.folder / fmt::format("{}_run_id", service)) {
  std::error_code absent;
  if (run.step == 0) std::filesystem::remove(file_, absent);
}

std::string RunId::get() const { return std::filesystem::exists(file_) ? read_file(file_) : ""; }

}  // namespace shardtune::trackers
