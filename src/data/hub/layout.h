#pragma once
// Which files of a hub dataset hold which split, by the rules of `datasets`.

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace shardtune::data {

using FilesBySplit = std::vector<std::pair<std::string, std::vector<std::string>>>;

// `card` is the text of README.md. An empty `config` means the default one.
FilesBySplit find_splits(const std::vector<std::string>& files, const std::string& card,
                         const std::string& config);

using ClassNames = std::map<std::string, std::vector<std::string>>;  // by column

// Those that the card gives its `class_label` columns, and lists of such.
ClassNames find_class_names(const std::string& card, const std::string& config);

}  // namespace shardtune::data
