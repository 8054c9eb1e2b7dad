#pragma once
// Log lines, on standard error. Standard output is for results.

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

namespace shardtune::log {

enum class Level : uint8_t { Debug, Info, Warning, Error };

// Ranks other than 0 print errors alone, unless SHARDTUNE_LOG=debug. Errors name their rank.
void set_rank(int rank, int world_size);
void write(Level level, std::string_view message);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Debug, fmt::vformat(format, fmt::make_format_args(args...)));
}
template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Info, fmt::vformat(format, fmt::make_format_args(args...)));
}
template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Warning, fmt::vformat(format, fmt::make_format_args(args...)));
}
template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Error, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace shardtune::log
