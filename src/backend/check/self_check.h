#pragma once
// Runs small cases on a device and on the CPU, and compares them. Most cards, drivers and libraries
// have never met this code, and a wrong one should end in an error, not in a wrong adapter.

#include <string>
#include <tuple>
#include <vector>

#include "backend/backend.h"

namespace shardtune {

struct KernelCheck {
  std::string name;
  double error = 0;  // the largest over its results, by relative norm
  double limit = 0;
  std::string failure;  // if it threw

  auto fields() { return std::tie(name, error, limit, failure); }
  bool passed() const { return failure.empty() && error <= limit; }
  // One line.
  std::string verdict() const;
};

// A ragged batch with a few of the heads of `shape`, by the method that `shape` gets. With
// `full_segments`, also a batch of those, if the method has other kernels for them.
KernelCheck check_attention(Backend& backend, const AttentionShape& shape, bool backward,
                            bool full_segments);

// Every class of kernel.
std::vector<KernelCheck> check_kernels(Backend& backend, bool fp8);

}  // namespace shardtune
