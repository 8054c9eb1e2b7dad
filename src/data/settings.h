#pragma once
// How rows become examples. Fields are named after the options that set them.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/task.h"

namespace shardtune::data {

enum class PromptFormat : uint8_t { Auto, Raw, Alpaca, Chat };
enum class TrainOn : uint8_t { Auto, All, Completion };
enum class LongRows : uint8_t { Truncate, Drop, Error };

// What the data must know about the model.
struct ModelFacts {
  Path tokenizer_folder;          // opened only if a row holds text
  int64_t vocabulary_size = 0;    // the embedding's rows; other ids are refused
  int32_t decoder_start_id = -1;  // encoder-decoders
  int32_t pad_id = -1;            // stands for an ignored label in a decoder's input
  int64_t mel_bins = 80;          // speech
  int64_t audio_frames = 3000;    // speech: the encoder's fixed input, at 100 frames a second
};

struct Settings {
  Task task = Task::CausalLm;
  ModelFacts model;

  // Columns. An empty name means the usual ones.
  std::string dataset_text_field;
  std::string target_field;
  std::string label_field;
  std::string label_mask_field;
  std::string label_pattern;

  PromptFormat prompt_format = PromptFormat::Auto;
  std::string chat_template;                 // a file or a built-in name; empty for the model's
  std::string template_date = "2025-01-01";  // today, to templates; fix it at a run's first start
  TrainOn train_on = TrainOn::Auto;

  int64_t max_length = 2048;  // both already within the model's limits
  int64_t max_target_length = 512;
  LongRows long_rows = LongRows::Truncate;
  bool skip_bad_rows = false;

  int64_t num_labels = 0;                // 0: from the data; 1: regression
  std::vector<std::string> class_names;  // empty: from the data

  std::string language;
  std::string speech_task = "transcribe";

  // These do not change the result.
  Path cache_folder;                  // empty: the user's
  int threads = 0;                    // 0: every core that the process may use
  std::function<void()> on_progress;  // called on the loading thread while it works or waits
};

// One file, folder or glob.
struct Source {
  std::string files;
  std::string labels_files;  // FASTA labels, paired by id
};

struct TrainingSources {
  Source train;
  Source validation;
  double validation_split = 0;
  uint64_t data_seed = 42;
};

}  // namespace shardtune::data
