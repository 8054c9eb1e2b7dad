#include "objectives/programs.h"

#include "graph/graph.h"
#include "objectives/objective.h"

namespace shardtune {

std::vector<ProgramSpec> programs_for(const Graph& model, const Workload& workload,
                                      bool cuda_graphs) {
  std::vector<ProgramSpec> table;
  if (workload.training) {
    table.push_back({.name = programs::kTrain, .trains = true, .captured = cuda_graphs});
    if (model.results.contains(results::kFigures)) table.back().results = {results::kFigures};
  }
  if (workload.decoding) {
    table.push_back({.name = programs::kDecode,
                     .results = {results::kClasses, results::kLosses},
                     .caches_keys = workload.decoding});
  }
  if (workload.classifying) table.push_back({programs::kClassify, {results::kLogits}});
  if (workload.evaluating || workload.training) {  // An objective may measure before a step.
    table.push_back({programs::kEvaluate});
    for (const auto& [name, value] : model.results) table.back().results.push_back(name);
  }
  return table;
}

BuiltModel build_for(const Objective& objective, const Model& model, BuildSettings settings) {
  settings.head = objective.row().head;
  settings.peft_task_type = objective.row().peft_task_type;
  return model.build(settings, [&](const Network& network) { objective.build(network); });
}

}  // namespace shardtune
