#pragma once
// Which files of a hub dataset hold which split, by the rules of `datasets`.

#include <string>
#include <utility>
#include <vector>

namespace shardtune::data {

using FilesBySplit = std::vector<std::pair<std::string, std::vector<std::string>>>;

// `card` is the text of README.md. An empty `config` means the default one.
FilesBySplit find_splits(const std::vector<std::string>& files, const std::string& card,
                         const std::string& config);

}  // namespace shardtune::data
