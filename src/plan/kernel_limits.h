#pragma once
// What a device's kernels ask of a model. It is all known before any weight loads.

#include <optional>
#include <vector>

#include "backend/target.h"
#include "graph/program.h"

namespace shardtune {

// Refuses norms and attention that the target cannot run.
void check_kernel_limits(const Graph& model, const Target& target, bool fp8);

// The most tokens that cuDNN can index in a program's attention, if its micro-batches have more.
std::optional<int64_t> passed_cudnn_limit(const Program& program);

// The kinds in `known` and those of the graph, each once.
std::vector<AttentionShape> attention_shapes(const Graph& graph,
                                             std::vector<AttentionShape> known = {});

}  // namespace shardtune
