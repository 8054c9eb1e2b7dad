#pragma once
// Training from a program of your own. It does what `shardtune train` does, under mpirun too.
//
//   int main() {
//     return shardtune::train({.options = {{"model_name_or_path", "gpt2"},
//                                          {"train_file", "reviews.jsonl"}}});
//   }

#include <functional>
#include <map>
#include <string>

namespace shardtune {

struct TrainingRun {
  // An optional YAML file.
  std::string config_file{};
  // Keys and values as flags take them. They override the file.
  std::map<std::string, std::string> options{};
  // Called on rank 0 with each row of metrics.jsonl. What it throws ends the run.
  std::function<void(const std::map<std::string, double>& row)> on_metrics{};
};

// Returns an exit status: 0 when the adapter is written, 2 for bad options or input, 75 when a
// signal stopped the run with a checkpoint, and 1 otherwise. Errors are printed, not thrown. When
// there are several ranks, an error ends their processes, so that none is left waiting.
// Under a launcher, a process can call it once.
int train(const TrainingRun& run);

}  // namespace shardtune
