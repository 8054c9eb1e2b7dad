#pragma once
// The GPUs that `plan` knows by name, with their makers' figures.

#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace shardtune {

struct Card {
  std::string_view key;
  std::string_view name;  // as it stands in the driver's
  int compute_capability = 0;
  double memory_gib = 0;  // what CUDA offers of it
  double tflops = 0;      // dense, in 16 bits with f32 sums
  double memory_gbps = 0;
  bool has_nvlink = false;
  bool was_measured = false;

  int64_t memory_bytes() const { return static_cast<int64_t>(memory_gib * kGiB); }
};

std::vector<std::string_view> card_keys();
const Card& card_named(std::string_view key);
// Null for a GPU that is none of them.
const Card* card_of(const GpuInfo& gpu);

}  // namespace shardtune
