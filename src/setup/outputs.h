#pragma once
// What a model that generates nothing makes of each example; see Objective::describe.

#include <map>
#include <vector>

#include "setup/batches.h"
#include "setup/runner.h"

namespace shardtune {

using Outputs = std::vector<std::vector<float>>;  // by example

class OutputCollector {
 public:
  // It refers to both.
  OutputCollector(const Runner& runner, const Examples& examples)
      : runner_(runner), examples_(examples) {}

  void add(const Share& share, const Results& results);
  // Collective.
  Outputs gather() const;

 private:
  const Runner& runner_;
  const Examples& examples_;
  std::map<int64_t, std::vector<float>> own_;
};

// Collective. The runner's workload must be classifying.
Outputs classify(Runner& runner, const Examples& examples);

}  // namespace shardtune
