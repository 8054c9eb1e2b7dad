#pragma once
// Which rows to read, and how they become examples. Fields are named after their options.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/choices.h"

namespace shardtune::data {

enum class PromptFormat : uint8_t { Auto, Raw, Alpaca, Chat };
inline const Choices<PromptFormat> kPromptFormats{{"auto", PromptFormat::Auto},
                                                  {"raw", PromptFormat::Raw},
                                                  {"alpaca", PromptFormat::Alpaca},
                                                  {"chat", PromptFormat::Chat}};

enum class TrainOn : uint8_t { Auto, All, Completion };
inline const Choices<TrainOn> kTrainOns{
    {"auto", TrainOn::Auto}, {"all", TrainOn::All}, {"completion", TrainOn::Completion}};

enum class LongRows : uint8_t { Truncate, Drop, Error };
inline const Choices<LongRows> kLongRows{
    {"truncate", LongRows::Truncate}, {"drop", LongRows::Drop}, {"error", LongRows::Error}};

enum class SpeechTask : uint8_t { Transcribe, Translate };
inline const Choices<SpeechTask> kSpeechTasks{{"transcribe", SpeechTask::Transcribe},
                                              {"translate", SpeechTask::Translate}};

// As transformers names a sequence classifier's problem types.
inline constexpr const char* kSingleLabel = "single_label_classification";
inline constexpr const char* kMultiLabel = "multi_label_classification";
inline constexpr const char* kRegression = "regression";
inline constexpr const char* kBalanced = "balanced";

// The rows [first, end) of a file.
struct FileRows {
  std::string path;
  int64_t first = 0;
  int64_t end = INT64_MAX;
};

// One file, folder or glob, or one split of a hub dataset.
struct Source {
  std::string files;
  std::string labels_files;    // FASTA labels, paired by id
  std::vector<FileRows> rows;  // those of a split, which `files` then only names
};

struct Settings {
  std::vector<std::string> train_file;
  std::vector<std::string> train_weights;
  std::string train_labels_file;
  std::string validation_file;
  std::string validation_labels_file;
  std::string dataset_name;
  std::string dataset_config;
  std::string dataset_train_split = "train";
  std::string dataset_test_split;
  std::string dataset_revision;
  std::optional<Source> fetched_train;  // these two are no options
  std::optional<Source> fetched_test;
  std::optional<double> validation_split;
  int64_t data_seed = 42;
  std::string encoding;
  bool clean_text = false;
  std::optional<int64_t> max_samples;  // of each file

  // Columns. An empty name means the usual ones.
  std::string dataset_text_field;
  std::string target_field;
  std::string label_field;
  std::string label_mask_field;
  std::string label_pattern;

  PromptFormat prompt_format = PromptFormat::Auto;
  std::string chat_template;         // a file, a built-in name or its text; empty for the model's
  std::string chat_template_kwargs;  // a JSON object
  std::string template_date;  // today, to templates, as YYYY-MM-DD; fixed at a run's first start
  std::string source_prefix;
  TrainOn train_on = TrainOn::Auto;

  int64_t max_length = 2048;
  int64_t max_target_length = 512;
  LongRows long_rows = LongRows::Truncate;
  bool skip_bad_rows = false;
  bool packing = false;
  bool shuffle = true;

  std::optional<int64_t> num_labels;     // 1 is regression
  std::vector<std::string> class_names;  // empty: from the data
  std::string problem_type;
  std::vector<std::string> class_weights;
  double mlm_probability = 0.15;

  std::string language;
  SpeechTask speech_task = SpeechTask::Transcribe;
  bool suppress_tokens = true;

  // The hub's comes first.
  std::vector<Source> train() const {
    std::vector<Source> sources;
    if (fetched_train) sources.push_back(*fetched_train);
    for (const std::string& files : train_file) sources.push_back({files, train_labels_file});
    return sources;
  }
  Source validation() const {
    return fetched_test.value_or(Source{validation_file, validation_labels_file});
  }
  bool has_training() const { return !train_file.empty() || !dataset_name.empty(); }
  bool has_own_validation() const {
    return !validation_file.empty() || !dataset_test_split.empty();
  }
  bool has_validation() const { return has_own_validation() || validation_split; }
};

}  // namespace shardtune::data
