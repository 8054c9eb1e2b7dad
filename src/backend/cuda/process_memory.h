#pragma once
// The GPU memory of this process alone. CUDA tells only what is free on the whole card, so this
// asks NVML, which comes with the driver.

#include <cstdint>
#include <optional>
#include <string>

namespace shardtune::cuda {

// Empty where the driver does not say: under WSL, on unified memory, and on a shared card in a
// container that hides process ids.
std::optional<int64_t> process_memory_bytes(const std::string& gpu_uuid);

}  // namespace shardtune::cuda
