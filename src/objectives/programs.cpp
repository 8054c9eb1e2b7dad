#include "objectives/programs.h"

#include "graph/graph.h"
#include "objectives/objective.h"
#include "ops/passes.h"

namespace shardtune {

std::vector<ProgramSpec> programs_for(const Graph& model, const Workload& workload,
                                      bool cuda_graphs) {
  std::vector<ProgramSpec> table;
  if (workload.training) {
    table.push_back({.name = programs::kTrain,
                     .trains = true,
                     .captured = cuda_graphs,
                     .shares_prefixes = workload.shares_prefixes});
    if (model.results.contains(results::kFigures)) table.back().results = {results::kFigures};
  }
  if (workload.decoding) {
    DecodeSpec spec = *workload.decoding;
    spec.shares_prompts = !ops::keeps_states(model);
    table.push_back({.name = programs::kDecode, .decoding = spec, .captured = cuda_graphs});
  }
  if (workload.classifying) {
    const bool has_logits = model.results.contains(results::kLogits);
    table.push_back({programs::kClassify, {has_logits ? results::kLogits : results::kClasses}});
  }
  if (workload.evaluating || workload.training) {  // An objective may measure before a step.
    table.push_back({programs::kEvaluate});
    for (const auto& [name, value] : model.results) table.back().results.push_back(name);
  }
  return table;
}

const DecodeSpec& decode_spec_of(const Plan& plan) {
  return plan.request.program(programs::kDecode).decoding.value();
}

BuiltModel build_for(const Objective& objective, const Model& model, BuildSettings settings,
                     double router_aux_loss_coef) {
  settings.head = objective.row().head;
  settings.peft_task_type = objective.row().peft_task_type;
  if (router_aux_loss_coef > 0) {
    // A sequence counts as much here as in the loss itself.
    settings.balance_weight = [router_aux_loss_coef, owner = &objective](int64_t labels) {
      const int64_t sequences = owner->sequences_per_example();
      const int64_t terms = owner->terms_of({.segments = sequences, .labels = labels * sequences});
      return router_aux_loss_coef * static_cast<double>(terms) / static_cast<double>(sequences);
    };
  }
  return model.build(settings, [&](const Network& network) { objective.build(network); });
}

}  // namespace shardtune
