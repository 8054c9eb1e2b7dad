#pragma once
// A folder to write rows in, and a tiny model to read them for.

#include <string>
#include <string_view>
#include <vector>

#include "data/load.h"
#include "objectives/preview.h"
#include "support/files.h"
#include "support/objectives.h"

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
    request.cache_folder = folder / "cache";
    request.vocabulary = 301;
    settings.template_date = "2025-01-01";
    use_model("llama", "causal_lm");
  }

  void use_model(const std::string& name, std::string_view named_task) {
    task = named_task;
    request.tokenizer_folder = test::source_path("tests/fixtures/models/" + name);
    model = {.pad_id = 0,
             .decoder_start_id = task == "speech" ? 1 : 0,
             .mel_bins = 80,
             .source_rows = 1500};
  }

  Dataset load_source(const Source& source, Purpose purpose = Purpose::Loss) {
    const auto encoder = objective();
    request.encoder = encoder.get();
    return load_dataset(request, source, purpose);
  }

  TrainingData load_both(const std::string& train, const std::string& validation = "") {
    const auto encoder = objective();
    request.encoder = encoder.get();
    settings.train_file = {train};
    settings.validation_file = validation;
    return load_training_data(request);
  }

  Dataset load(std::string_view name, std::string_view contents, Purpose purpose = Purpose::Loss) {
    return load_source({folder.write(name, contents)}, purpose);
  }

  std::unique_ptr<Objective> objective(const Dataset& loaded = {}) const {
    Settings with_classes = settings;
    adopt_classes(loaded.findings(), with_classes);
    return test::objective_named(task, model, with_classes);
  }

  std::string refusal(std::string_view name, std::string_view contents) {
    return refusal_of([&] { load(name, contents); });
  }

  // Each example as `preview` shows it.
  std::vector<std::string> shown(const Dataset& dataset) const {
    std::vector<std::string> examples;
    const Printer printer(request.tokenizer_folder, false);
    for (int64_t i = 0; i < dataset.size(); ++i)
      examples.push_back(objective(dataset)->show(dataset[i], printer));
    return examples;
  }

  std::vector<std::string> shown(std::string_view name, std::string_view contents,
                                 Purpose purpose = Purpose::Loss) {
    return shown(load(name, contents, purpose));
  }

  test::TemporaryFolder folder;
  Request request;
  Settings& settings = request.settings;
  ModelFacts model;
  std::string_view task;  // or the objective
};

inline std::string repeat(std::string_view text, int64_t times) {
  std::string result;
  for (int64_t i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace shardtune::data
