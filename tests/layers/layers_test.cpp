#include <algorithm>
#include <sstream>
#include <vector>

#include "support/files.h"

namespace shardtune {
namespace {

struct Include {
  Path file;         // relative to src/
  std::string name;  // with its quotes or brackets
};

std::vector<Include> every_include() {
  const Path root = test::source_path("src");
  std::vector<Include> includes;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    std::istringstream words(read_file(entry.path()));
    for (std::string word, name; words >> word;) {
      if (word != "#include" || !(words >> name)) continue;
      includes.push_back({entry.path().lexically_relative(root), name});
    }
  }
  return includes;
}

// The place of a path's first folder among the layers, or -1.
int layer_of(const Path& path) {
  std::istringstream layers(SHARDTUNE_LAYERS " api");
  int index = 0;
  for (std::string layer; layers >> layer; ++index) {
    if (*path.begin() == layer) return index;
  }
  return -1;
}

TEST(Layers, EachIncludesOnlyItselfAndThoseBeforeIt) {
  const std::vector<Include> includes = every_include();
  ASSERT_GT(includes.size(), 100);
  for (const auto& [file, name] : includes) {
    ASSERT_GE(layer_of(file), 0) << file << " is in no layer";
    const Path header = name.substr(1, name.size() - 2);
    EXPECT_LE(layer_of(header), layer_of(file)) << file << " includes " << name;
    EXPECT_NE(*header.begin(), "..") << file << " includes " << name;
  }
}

TEST(Layers, AJobAndItsEngineKnowNothingOfEachOther) {
  for (const auto& [file, name] : every_include()) {
    for (const auto& [own, other] : {std::pair{"job", "engine"}, {"engine", "job"}}) {
      EXPECT_FALSE(file.string().starts_with(fmt::format("runtime/{}/", own)) &&
                   name.starts_with(fmt::format("\"runtime/{}/", other)))
          << file << " includes " << name;
    }
  }
}

TEST(Layers, NoCodeOutsideTheObjectivesIncludesAParticularOne) {
  for (const auto& [file, name] : every_include()) {
    if (*file.begin() == "objectives") continue;
    EXPECT_FALSE(name.starts_with("\"objectives/tasks/") ||
                 name.starts_with("\"objectives/preference/"))
        << file << " includes " << name;
  }
}

TEST(Layers, CudaNcclMpiAndAsioStayInTheCodeThatWrapsThem) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> homes = {
      {"<cuda", {"backend/cuda/", "parallel/nccl/"}},
      {"<cublas", {"backend/cuda/"}},
      {"<cudnn", {"backend/cuda/"}},
      {"<nccl", {"backend/cuda/", "parallel/nccl/"}},
      {"<mpi.h", {"parallel/"}},
      {"\"parallel/mpi.h", {"parallel/"}},
      {"<boost/asio", {"runtime/job/control/"}}};
  for (const Include& include : every_include()) {
    for (const auto& [prefix, folders] : homes) {
      if (!include.name.starts_with(prefix)) continue;
      const auto holds_file = [&](const std::string& folder) {
        return include.file.string().starts_with(folder);
      };
      EXPECT_TRUE(std::ranges::any_of(folders, holds_file))
          << include.file << " includes " << include.name;
    }
  }
}

}  // namespace
}  // namespace shardtune
