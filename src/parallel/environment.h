#pragma once
// What launchers and schedulers tell a process about itself.

#include <cstdint>
#include <optional>
#include <string>

namespace shardtune {

// Empty if the variable is not set.
std::string environment_text(const char* name);
// Nothing unless the variable is a whole number.
std::optional<int64_t> environment_number(const char* name);

std::string host_name();

// Each is a library's name and version.
std::string mpi_version();
std::string nccl_version();

}  // namespace shardtune
