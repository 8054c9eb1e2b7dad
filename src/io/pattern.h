#pragma once
// Python's regular expressions, which other tools' settings use to pick modules.

#include <optional>
#include <string>
#include <string_view>

namespace shardtune {

// As re.match: the text of the last group (the whole match if there is none), if the pattern
// matches at the start. Refuses a malformed pattern.
std::optional<std::string> match_start(std::string_view pattern, std::string_view text);

// As re.fullmatch.
bool matches_whole(std::string_view pattern, std::string_view text);

}  // namespace shardtune
