#pragma once
// The scratch memory of the CPU kernels. See backend/target.h.

#include "backend/target.h"

namespace shardtune::cpu {

int64_t unpacked_linear_bytes(const LinearShape& shape);
int64_t linear_workspace_bytes(const LinearShape& shape, bool backward);
int64_t attention_workspace_bytes(const AttentionShape& shape, const AttentionBounds& bounds,
                                  bool backward);
int64_t expert_workspace_bytes(const ExpertShape& shape);

}  // namespace shardtune::cpu
