#pragma once
// Small pieces of messages.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

// "26.4 GiB", "512.0 MiB", "96 B".
std::string format_bytes(int64_t bytes);

std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");

// The candidate that `word` is most likely a misspelling of, if any is near enough.
std::optional<std::string> nearest_word(std::string_view word,
                                        const std::vector<std::string>& candidates);

}  // namespace shardtune
