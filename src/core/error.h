#pragma once
// The three ways to stop: bad input, a failure around us, and a bug of our own.

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace shardtune {

// Bad options or input. The program exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws InputError. Say where, what was found, what was needed and what to try.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::vformat(format, fmt::make_format_args(args...)));
}

// Throws for a failure that is not the user's doing, such as a full disk. Status 1.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::vformat(format, fmt::make_format_args(args...)));
}

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace shardtune

// Checks an invariant of our own, in every build type. Throws std::logic_error.
#define ST_ASSERT(condition)          \
  ((condition) ? static_cast<void>(0) \
               : ::shardtune::assertion_failed(#condition, __FILE__, __LINE__))
