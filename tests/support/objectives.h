#pragma once
// Objectives for tests that have no options to make them from.

#include <algorithm>

#include "objectives/objective.h"

namespace shardtune::test {

// `name` is a task, or an objective other than supervised training.
inline std::unique_ptr<Objective> objective_named(std::string_view name,
                                                  const ModelFacts& model = {},
                                                  const data::Settings& settings = {}) {
  const auto row = std::ranges::find_if(objective_rows(), [&](const ObjectiveRow& each) {
    return each.name() == name && each.problem_type == settings.problem_type;
  });
  ST_ASSERT(row != objective_rows().end());
  return row->make({*row, model, settings});
}

}  // namespace shardtune::test
