#include "data/hub/layout.h"

#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "core/files.h"
#include "core/regex.h"
#include "core/text.h"

namespace shardtune::data {
namespace {

using Names = std::vector<std::string>;

// Parquet comes first, since it wins ties.
constexpr auto kFormats = std::to_array<std::string_view>(
    {".parquet", ".jsonl .json .ndjson", ".csv .tsv", ".txt", ".arrow"});
constexpr auto kSplitWords =
    std::to_array<std::pair<const char*, const char*>>({{"train", "train|training"},
                                                        {"validation", "validation|valid|dev|val"},
                                                        {"test", "test|testing|eval|evaluation"}});

// Past the last if it is no data file.
size_t format_of(const std::string& file) {
  static const Regex kNoData(R"((.*/)?(\..*|__.*/.*|config\.json|dataset_(infos?|dict)\.json))");
  if (kNoData.matches_whole(file)) return kFormats.size();
  Path name = lower_case(file);
  if (name.extension() == ".gz") name = name.stem();
  const auto has_it = [&](std::string_view endings) {
    return has_word(endings, name.extension().string());
  };
  return std::ranges::find_if(kFormats, has_it) - kFormats.begin();
}

// Relative to `folder`, and sorted.
Names data_files_in(const Names& files, const std::string& folder) {
  Names inside;
  for (const std::string& file : files) {
    if (file.starts_with(folder) && format_of(file) < kFormats.size())
      inside.push_back(file.substr(folder.size()));
  }
  std::ranges::sort(inside);
  return inside;
}

Names of_commonest_format(Names files) {
  std::array<int, kFormats.size()> counts{};
  for (const std::string& file : files) ++counts.at(format_of(file));
  const size_t commonest = std::ranges::max_element(counts) - counts.begin();
  std::erase_if(files, [&](const std::string& file) { return format_of(file) != commonest; });
  return files;
}

// ** stands for any number of folders.
bool glob_matches(const std::string& glob, const std::string& file) {
  const size_t stars = glob.find("**");
  if (stars == std::string::npos) return ::fnmatch(glob.c_str(), file.c_str(), FNM_PATHNAME) == 0;
  std::string rest = glob.substr(stars + 2);
  rest = rest.starts_with('/') ? rest.substr(1) : "*" + rest;
  std::string folders;
  for (auto depth = std::ranges::count(file, '/'); depth >= 0; --depth, folders += "*/") {
    if (glob_matches(fmt::format("{}{}{}", glob.substr(0, stars), folders, rest), file))
      return true;
  }
  return false;
}

Names matches_of(const YAML::Node& globs, const Names& files) {
  Names found;
  for (const std::string& glob : globs.IsScalar() ? Names{globs.Scalar()} : globs.as<Names>()) {
    const std::string plain = Path(glob).lexically_normal();
    const size_t before = found.size();
    std::ranges::copy_if(files, std::back_inserter(found),
                         [&](const std::string& file) { return glob_matches(plain, file); });
    if (found.size() == before) refuse("its README.md names {}, which matches no data file", glob);
  }
  return found;
}

FilesBySplit listed_splits(const YAML::Node& listed, const Names& files) {
  if (listed.IsScalar() || !listed[0].IsMap()) return {{"train", matches_of(listed, files)}};
  FilesBySplit splits;
  for (const YAML::Node& each : listed)
    splits.emplace_back(each["split"].as<std::string>(), matches_of(each["path"], files));
  return splits;
}

// The first rule that matches anything holds for all files.
FilesBySplit guessed_splits(const Names& files) {
  static const Regex kShard(R"(data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*\.[^/]*$)");
  std::map<std::string, Names> shards;
  for (const std::string& file : files) {
    if (const auto split = kShard.match_start(file, 1)) shards[*split].push_back(file);
  }
  FilesBySplit splits(shards.begin(), shards.end());
  const auto usual_place = [](const auto& split) {
    return std::ranges::find(kSplitWords, split.first, [](const auto& row) { return row.first; });
  };
  std::ranges::stable_sort(splits, {}, usual_place);

  for (const char* after : {"([-._ 0-9][^/]*)?/.*", "[-._ 0-9][^/]*"}) {  // a folder, or a file
    if (!splits.empty()) return splits;
    for (const auto& [split, words] : kSplitWords) {
      const Regex named(fmt::format("(.*[-._ 0-9/])?({}){}", words, after));
      Names own;
      std::ranges::copy_if(files, std::back_inserter(own),
                           [&](const auto& file) { return named.matches_whole(file); });
      if (!own.empty()) splits.emplace_back(split, own);
    }
  }
  return splits.empty() ? FilesBySplit{{"train", files}} : splits;
}

YAML::Node in_header(const std::string& card, const char* key) {
  static const Regex kHeader(R"((?s)\s*---\r?\n(.*?)\n---)");
  const YAML::Node header = YAML::Load(kHeader.match_start(card, 1).value_or(""));
  return header.IsMap() && header[key] ? header[key] : YAML::Node();
}

YAML::Node choose_config(const YAML::Node& configs, const std::string& wanted) {
  Names names;
  for (const YAML::Node& each : configs) {
    names.push_back(each["config_name"].as<std::string>("default"));
    const bool is_default =
        configs.size() == 1 || names.back() == "default" || each["default"].as<bool>(false);
    if (wanted.empty() ? is_default : names.back() == wanted) return each;
  }
  refuse("set dataset_config to one of {}", join(names));
}

// A list, or a map from each id to its name.
Names class_names_of(const YAML::Node& type) {
  if (!type.IsMap()) return {};
  for (const char* key : {"dtype", "sequence", "list", "large_list", "class_label"}) {
    if (type[key]) return class_names_of(type[key]);
  }
  const YAML::Node names = type["names"];
  if (!names) return {};
  if (names.IsSequence()) return names.as<Names>();
  Names by_id;
  for (size_t id = 0; id < names.size(); ++id)
    by_id.push_back(names[std::to_string(id)].as<std::string>());
  return by_id;
}

}  // namespace

ClassNames find_class_names(const std::string& card, const std::string& config) try {
  const YAML::Node configs = in_header(card, "configs");
  const std::string chosen =
      configs.size() > 0 ? choose_config(configs, config)["config_name"].as<std::string>("default")
                         : config;
  const YAML::Node listed = in_header(card, "dataset_info");
  const auto infos =
      listed.IsSequence() ? listed.as<std::vector<YAML::Node>>() : std::vector{listed};
  ClassNames classes;
  for (const YAML::Node& info : infos) {
    if (!info.IsMap() || !info["features"]) continue;
    const bool is_only_one = chosen.empty() && infos.size() == 1;
    if (!is_only_one &&
        info["config_name"].as<std::string>("default") != (chosen.empty() ? "default" : chosen))
      continue;
    for (const YAML::Node& feature : info["features"]) {
      if (Names names = class_names_of(feature); !names.empty())
        classes[feature["name"].as<std::string>()] = std::move(names);
    }
  }
  return classes;
} catch (const YAML::Exception& error) {
  refuse("the header of its README.md cannot be read: {}", error.what());
}

FilesBySplit find_splits(const Names& files, const std::string& card,
                         const std::string& config) try {
  const YAML::Node configs = in_header(card, "configs");
  // The hub's Parquet copies have no card, and a folder for each config.
  YAML::Node bare(YAML::NodeType::Map);
  if (!config.empty() && (config != "default" || !data_files_in(files, "default/").empty()))
    bare["data_dir"] = config;
  const YAML::Node chosen = configs.size() > 0 ? choose_config(configs, config) : bare;
  for (const auto& entry : chosen) {
    // The reader finds a table's separator itself.
    if (!has_word(
            "config_name data_files data_dir default description version sep delimiter features",
            entry.first.Scalar()))
      refuse("its README.md sets `{}`, which is not read; download the files, and set train_file",
             entry.first.Scalar());
  }

  std::string folder = (Path(chosen["data_dir"].as<std::string>(".")) / "").lexically_normal();
  if (folder == ".") folder.clear();
  const Names inside = data_files_in(files, folder);
  if (inside.empty()) {
    refuse(
        "it has no data files{}. Loading scripts are not run, but dataset_revision: "
        "refs/convert/parquet may hold a copy",
        folder.empty() ? "" : " in " + folder);
  }
  FilesBySplit splits =
      chosen["data_files"] ? listed_splits(chosen["data_files"], inside) : guessed_splits(inside);
  for (auto& [split, own] : splits) {
    own = of_commonest_format(std::move(own));
    for (std::string& file : own) file.insert(0, folder);
  }
  return splits;
} catch (const YAML::Exception& error) {
  refuse("the header of its README.md cannot be read: {}", error.what());
}

}  // namespace shardtune::data
