#include "data/readers/splits.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <sstream>
#include <string_view>
#include <utility>

#include "core/text.h"

namespace shardtune::data {
namespace {

enum class Split : uint8_t { Train, Unnamed, Validation, Test };

constexpr auto kKeywords =
    std::to_array<std::pair<std::string_view, Split>>({{"train", Split::Train},
                                                       {"training", Split::Train},
                                                       {"validation", Split::Validation},
                                                       {"valid", Split::Validation},
                                                       {"val", Split::Validation},
                                                       {"dev", Split::Validation},
                                                       {"test", Split::Test},
                                                       {"testing", Split::Test},
                                                       {"eval", Split::Test},
                                                       {"evaluation", Split::Test}});

// The first keyword decides, so that train/test-cases.jsonl is for training.
Split split_of(const Path& path) {
  if (path.extension() == ".md") return Split::Unnamed;  // a page about testing is no test set
  std::string name = lower_case(path.string());
  std::ranges::replace_if(
      name, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  std::istringstream words(name);
  for (std::string word; words >> word;) {
    for (const auto& [keyword, split] : kKeywords) {
      if (word == keyword) return split;
    }
  }
  return Split::Unnamed;
}

Path common_folder(const std::vector<Path>& files) {
  Path folder = files.front().parent_path();
  for (const Path& file : files) {
    while (std::ranges::mismatch(folder, file).in1 != folder.end() && folder.has_relative_path()) {
      folder = folder.parent_path();
    }
  }
  return folder;
}

}  // namespace

std::optional<MixedSplits> find_mixed_splits(const std::vector<Path>& files) {
  if (files.empty()) return std::nullopt;
  const Path folder = common_folder(files);
  std::map<Split, Path> first_files;
  for (const Path& file : files)
    first_files.emplace(split_of(file.lexically_relative(folder)), file);
  const auto& [first, kept] = *first_files.begin();
  const auto& [last, held_out] = *first_files.rbegin();
  if (first == last || last < Split::Validation) return std::nullopt;
  return MixedSplits{kept, held_out, first != Split::Unnamed};
}

}  // namespace shardtune::data
