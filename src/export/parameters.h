#pragma once
// A model's parameters, with an adapter folded in.

#include <string>
#include <vector>

#include "setup/setup.h"

namespace shardtune {

// One of the model's parameters. Tied ones have the same `weight`, or at least the same source.
struct Parameter {
  std::string name;
  const Weight* weight;
  Treatment treatment;
  bool is_head = false;

  // Apart from those that it is tied to, which share its trained rows.
  bool is_changed() const { return weight->trainable || treatment.adapter; }
};

// The model of `setup` with its adapter. Refuses weights or an adapter that do not fit it.
BuiltModel build_adapted(const Setup& setup);

// By name. They refer to `built`.
std::vector<Parameter> parameters_of(const BuiltModel& built);

// Shaped as it is stored.
std::vector<float> merged_values(const Setup& setup, const Parameter& parameter);

}  // namespace shardtune
