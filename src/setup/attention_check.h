#pragma once

#include "backend/backend.h"
#include "plan/plan.h"

namespace shardtune {

// On a GPU, tries each kind of attention in the plan on a small case, and throws if it is wrong.
void check_planned_attention(Backend& backend, const Plan& plan);

}  // namespace shardtune
