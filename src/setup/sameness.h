#pragma once
// Each rank reads its own files, which on another node may be other files. These are collective,
// and refuse as Job::require_same does.

#include <string_view>

#include "setup/setup.h"

namespace shardtune {

// The base, and any adapter.
void require_same_weights(Job& job, std::string_view what, const Setup& setup);
void require_same_adapter(Job& job, std::string_view what, const PeftAdapter& adapter);
void require_same_examples(Job& job, std::string_view what, const data::Dataset& dataset);

}  // namespace shardtune
