#pragma once
// The name of tokenized data in the cache.

#include <cstdint>
#include <string_view>

#include "data/rows.h"

namespace shardtune::data {

// Covers everything that the examples depend on, and so reads every file whole.
uint64_t cache_key(const Context& context, const SourceFiles& source, std::string_view encoder);

}  // namespace shardtune::data
