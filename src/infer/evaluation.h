#pragma once
// A task's metrics on a dataset. Each example counts once, whatever the batch size and the ranks.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "objectives/metrics/metrics.h"
#include "setup/runner.h"

namespace shardtune {

// What evaluate() returns, "eval_loss" first.
std::vector<std::string> metric_names(const Setup& setup);

// Whether a metric of that name is best when high.
bool is_score(const std::string& metric);

// Widens `workload` as little as evaluating `dataset` needs. Batches are cut to fit a training
// workload, so only an example that is longer than any in training costs memory.
Workload with_evaluation(Workload workload, const Setup& setup, const Options& options,
                         const data::Dataset& dataset);

// Collective, as `interrupted` must be. It is asked between batches, and nothing is returned if it
// says yes.
std::optional<Metrics> evaluate(Runner& runner, const data::Dataset& dataset,
                                const std::function<bool()>& interrupted);

}  // namespace shardtune
