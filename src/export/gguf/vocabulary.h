#pragma once
// A tokenizer and its chat template, as a GGUF file's settings.

#include <optional>

#include "export/gguf/file.h"
#include "setup/setup.h"
#include "text/chat.h"

namespace shardtune::gguf {

// Refuses a tokenizer whose rules llama.cpp does not have.
Settings vocabulary_of(const Setup& setup, const std::optional<ChatTemplate>& chat);

}  // namespace shardtune::gguf
