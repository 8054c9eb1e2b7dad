#pragma once
// The name of tokenized data in the cache.

#include <cstdint>
#include <string_view>

#include "data/rows.h"

namespace shardtune::data {

// Covers everything that the examples depend on, and so reads every file whole.
uint64_t cache_key(const Context& context, const SourceFiles& source, std::string_view encoder);

// The same with each file's stamp in place of its contents, and no encoder. Ranks that agree on it
// have the same files, so one can read them for all.
uint64_t stamp_of_source(const Context& context, const SourceFiles& source);

// Of a file's inode, size and time, which a shared file system shows alike to every node. It is 0
// if there is no such file.
uint64_t stamp_of(const Path& file);

}  // namespace shardtune::data
