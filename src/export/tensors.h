#pragma once
// The tensors of a merged model.

#include <vector>

#include "io/weights/weight_writer.h"
#include "setup/setup.h"

namespace shardtune {

struct MergedTensors {
  std::vector<PendingTensor> tensors;  // they refer to the arguments below
  bool head_was_untied = false;
};

// `built` has the adapter, which check_adapter_fits has passed.
MergedTensors merged_tensors(const Setup& setup, const BuiltModel& built);

}  // namespace shardtune
