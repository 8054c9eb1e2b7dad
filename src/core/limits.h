#pragma once
// The limits that `ulimit` and schedulers put on a process.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardtune {

// How much more memory this process may map under `ulimit -v` and `-d`, if either is set.
std::optional<int64_t> memory_left_under_ulimit();

// The system reports a limit that is reached as a shortage of something else. This gives the
// message of an error, followed by each limit that is set and that can cause it.
std::string with_limits_at_fault(std::string_view message);

}  // namespace shardtune
