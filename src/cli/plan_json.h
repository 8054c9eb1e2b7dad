#pragma once
// A plan as `plan --json` and `bench` print it.

#include "core/json.h"
#include "plan/plan.h"

namespace shardtune::cli {

Json plan_json(const Plan& plan);

}  // namespace shardtune::cli
