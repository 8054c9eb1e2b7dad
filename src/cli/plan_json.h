#pragma once
// A plan as `plan --json` and `bench` print it.

#include "core/json.h"
#include "setup/planning.h"

namespace shardtune::cli {

Json plan_json(const PlannedModel& planned);

}  // namespace shardtune::cli
