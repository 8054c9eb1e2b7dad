#pragma once
// Writes a model's weights as transformers does, while holding one tensor at a time.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/files.h"
#include "core/math.h"

namespace shardtune {

struct PendingTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::function<std::vector<float>()> values;  // called once, when its turn comes
  bool may_be_infinite = false;
};

// Writes model.safetensors, or numbered shards and their index if one would pass `shard_bytes`.
// Refuses a tensor that is not finite in `dtype`.
void write_weights(const Path& folder, const std::vector<PendingTensor>& tensors, DType dtype,
                   int64_t shard_bytes = 5 * kGiB);

}  // namespace shardtune
