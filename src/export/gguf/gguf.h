#pragma once
// Models and adapters for llama.cpp and Ollama. Each goes to the file that the option `to` names.

#include "setup/setup.h"

namespace shardtune::gguf {

// Refuses a path that is taken, or a build that cannot write the format.
void check_destination(const Path& to);

// With the adapter folded in, and with an Ollama Modelfile beside it.
void write_model(const Setup& setup);

// Needs no base weights.
void write_adapter(const Setup& setup);

}  // namespace shardtune::gguf
