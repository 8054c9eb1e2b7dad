#pragma once
// The steps by which set_up() completes the options, and refuses those that contradict each other.

#include "setup/setup.h"

namespace shardtune {

void resolve_test_split(Options& options, Rows rows);
void resolve_evaluation(Options& options);
void carry_over(const Carried& carried, Options& options);
// Refuses a sequence_split that does not divide the ranks.
int teams_among(const Options& options, int world_size);
// A run's own file may name more ranks than its adapter is later scored on.
void fit_split_to_ranks(Options& options, int world_size);
void resolve_batches(Options& options, int world_size);
// The task, its learning rate, its classes, and lengths within the model's.
void resolve_objective(const ObjectiveRow& row, const ModelFacts& model, const Needs& needs,
                       Options& options);
void check_best_metric(const Setup& setup, const Needs& needs);

}  // namespace shardtune
