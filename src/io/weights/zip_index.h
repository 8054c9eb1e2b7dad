#pragma once
// Where the members of an uncompressed zip archive lie, so that they can be read in place.

#include <map>
#include <string_view>

namespace shardtune {

// Maps names to contents, both views of `archive`. Reads ZIP64 too. Refuses a damaged archive and
// a compressed member, naming `source`.
std::map<std::string_view, std::string_view> index_zip(std::string_view archive,
                                                       std::string_view source);

}  // namespace shardtune
