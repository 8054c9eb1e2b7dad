#pragma once
// A plan as `plan --json` and `bench` print it.

#include <nlohmann/json_fwd.hpp>

#include "plan/plan.h"

namespace shardtune::cli {

nlohmann::ordered_json plan_json(const Plan& plan);

}  // namespace shardtune::cli
