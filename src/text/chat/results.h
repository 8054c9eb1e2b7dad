#pragma once
// Some templates, such as Gemma 4's, write a tool's result inside the turn that called for it. The
// model is given that text, so it is not trained.

#include <string_view>
#include <vector>

#include "text/chat/turns.h"

namespace shardtune::text {

// `answers`, spans of `text`, each cut in two around its results. Refuses if they cannot be found.
std::vector<Span> without_results(const Renderer& renderer, const Chat& chat, std::string_view text,
                                  const std::vector<Span>& answers);

}  // namespace shardtune::text
