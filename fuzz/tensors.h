#pragma once
// What the parsers of weight files promise.

#include "io/weights/tensor_file.h"
#include "target.h"

namespace shardtune::fuzz {

// Each tensor's last element lies inside the file.
inline void check_bounds(const std::vector<TensorRecord>& records, std::string_view file) {
  for (const TensorRecord& record : records) {
    if (record.bytes() == 0) continue;
    int64_t last = element_count(record.shape) - 1;
    if (!record.strides.empty()) {
      ST_ASSERT(record.strides.size() == record.shape.size());
      last = 0;
      for (size_t i = 0; i < record.shape.size(); ++i) {
        ST_ASSERT(record.strides[i] >= 0);
        last += (record.shape[i] - 1) * record.strides[i];
      }
    }
    ST_ASSERT(record.offset >= 0 && last >= 0);
    ST_ASSERT(record.offset + (last + 1) * size_of(record.dtype) <= std::ssize(file));
  }
}

}  // namespace shardtune::fuzz
