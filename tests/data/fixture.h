#pragma once
// A folder to write rows in, and a tiny model to read them for.

#include <string>
#include <string_view>
#include <vector>

#include "data/load.h"
#include "data/preview.h"
#include "support/files.h"

namespace shardtune::data {

using test::refusal_of;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ids = std::vector<int32_t>;

class DataTest : public ::testing::Test {
 protected:
  DataTest() {
    settings.cache_folder = folder / "cache";
    use_model("llama", Task::CausalLm);
  }

  void use_model(const std::string& name, Task task) {
    settings.task = task;
    settings.model = {.tokenizer_folder = test::source_path("tests/fixtures/models/" + name),
                      .vocabulary_size = 301,
                      .decoder_start_id = task == Task::Speech ? 1 : 0,
                      .pad_id = 0};
  }

  Dataset load(std::string_view name, std::string_view contents, Purpose purpose = Purpose::Loss) {
    return load_dataset(settings, {folder.write(name, contents)}, purpose);
  }

  std::string refusal(std::string_view name, std::string_view contents) {
    return refusal_of([&] { load(name, contents); });
  }

  // Each example as `preview` shows it.
  std::vector<std::string> shown(const Dataset& dataset) const {
    std::vector<std::string> examples;
    for (int64_t i = 0; i < dataset.size(); ++i) {
      const std::string text =
          preview(dataset.subset({i}), settings.model.tokenizer_folder, 1, false);
      const size_t start = text.find(" trained\n") + std::string_view(" trained\n").size();
      examples.push_back(text.substr(start, text.size() - start - 1));
    }
    return examples;
  }

  std::vector<std::string> shown(std::string_view name, std::string_view contents,
                                 Purpose purpose = Purpose::Loss) {
    return shown(load(name, contents, purpose));
  }

  test::TemporaryFolder folder;
  Settings settings;
};

inline std::string repeat(std::string_view text, int64_t times) {
  std::string result;
  for (int64_t i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace shardtune::data
