#pragma once
// Ollama's Modelfile, whose template is in Go's language and not in Jinja.

#include <optional>
#include <string>

#include "setup/setup.h"
#include "text/chat.h"

namespace shardtune::gguf {

// For the file that the option `to` names. Warns if the chat template cannot be put that way.
std::string modelfile_for(const Setup& setup, const std::optional<ChatTemplate>& chat);

}  // namespace shardtune::gguf
