#pragma once
// From a row to examples. This folder holds the tools; an objective says what its rows mean.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "data/encoding/classes.h"
#include "data/example.h"
#include "data/readers/row.h"
#include "data/settings.h"
#include "graph/batch.h"
#include "text/omission.h"

namespace shardtune::data {

class Context;

// A refusal that skipping the row would not mend. skip_bad_rows lets it through.
class SettingsError : public InputError {
 public:
  using InputError::InputError;
};

// What became of a row. The first two leave it out.
enum class Fate : uint8_t { Skipped, Dropped, Cut, Kept };

// Rows with the same note are counted, and reported once: "3 of 10 rows were <what>".
struct Note {
  Fate fate = Fate::Kept;
  std::string what;

  auto operator<=>(const Note&) const = default;
};

struct Encoded {
  Example example;
  std::vector<Example> further;  // if the row gives more than one
  std::vector<Note> notes;
  std::vector<Omission> omissions;
  std::string fault;  // why it was skipped, if it is broken
  PromptFormat format = PromptFormat::Auto;
  std::optional<int32_t> end_id;
  uint64_t audio_hash = 0;

  void note(Fate fate, std::string what) { notes.push_back({fate, std::move(what)}); }
};

using Names = std::vector<std::string>;

// What must be known of the rows before any is encoded.
struct RowLayout {
  // The usual names of the columns that dataset_text_field, target_field and label_field can name.
  Names inputs;
  Names targets;
  Names labels;
  Names others;                  // any further column that may be read
  bool reads_documents = false;  // A plain-text file is one text, and not a row on each line.
  bool reads_chats = false;
  bool reads_clips = false;  // In prediction, a sound file is a row of its own.
  bool labels_are_tokens = true;
  bool split_by_class = false;     // A validation split keeps each first label's share.
  bool split_by_row = false;       // It keeps together the examples that one row gives.
  size_t rows_per_job = SIZE_MAX;  // for rows that are slow to encode
};

// Calls a function with each row of the source, until that returns false.
using Survey = std::function<void(const std::function<bool(const Row&)>&)>;

// Any thread may call these.
class Encoder {
 public:
  virtual ~Encoder() = default;

  virtual RowLayout layout() const = 0;
  // All that examples depend on beside the settings, the tokenizer and the rows, for the cache.
  virtual std::string identity(const Context& context, const Survey& survey) const = 0;
  // What a classifier's labels mean.
  virtual std::optional<Classes> find_classes(const Context& /*context*/,
                                              const Survey& /*survey*/) const {
    return std::nullopt;
  }
  // Refuses a broken row; the caller adds its place.
  virtual void encode(const Context& context, const Row& row, Encoded& result) const = 0;
  virtual Bucket sizes(const Example& example) const = 0;
};

}  // namespace shardtune::data
