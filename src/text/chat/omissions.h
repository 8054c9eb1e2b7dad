#pragma once
// What a conversation holds that its rendering lacks. Templates skip what they do not expect.

#include <string_view>
#include <vector>

#include "text/chat/turns.h"

namespace shardtune::text {

// A part of an answer must be in that answer's span, if it has one, and any other outside them all.
std::vector<Omission> find_omissions(const Chat& chat, std::string_view source,
                                     std::string_view text, const std::vector<Span>& answers);

}  // namespace shardtune::text
