#pragma once
// Tokenized examples in a memory-mapped file. Copies are cheap, and safe to read from any thread.

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "data/example.h"
#include "data/settings.h"
#include "graph/batch.h"

namespace shardtune::data {

// What was found and done while the rows were read. A subset shares its whole's.
struct Findings {
  int64_t rows = 0;
  int64_t skipped_rows = 0;  // broken, under skip_bad_rows
  int64_t dropped_rows = 0;  // too long, under long_rows: drop
  int64_t cut_rows = 0;
  std::vector<std::string> warnings;  // logged by every load, cached or not

  PromptFormat prompt_format = PromptFormat::Auto;  // as resolved; Auto if no row has a prompt
  bool mixes_formats = false;    // Then it is Auto too, so that each row's own shape decides again.
  std::string chat_template;     // its text, if any row used it
  std::vector<int32_t> end_ids;  // the tokens that end trained answers

  int64_t num_labels = 0;  // classifiers; 1 is regression
  std::vector<std::string>
      class_names;  // num_labels of them ("0", "1" for ids); none in regression

  auto fields() {
    return std::tie(rows, skipped_rows, dropped_rows, cut_rows, warnings, prompt_format,
                    mixes_formats, chat_template, end_ids, num_labels, class_names);
  }
};

// Fixes the classes that were found, if any were.
void adopt_classes(const Findings& findings, Settings& settings);

class Encoder;
class Store;

class Dataset {
 public:
  Dataset() = default;
  explicit Dataset(std::shared_ptr<const Store> store);
  // For examples that come from a program and not from a file.
  Dataset(const Encoder& encoder, const std::vector<Example>& examples);

  int64_t size() const;
  bool empty() const { return size() == 0; }
  const Findings& findings() const;

  Example operator[](int64_t index) const;
  // Reads the index alone, not the tokens.
  Bucket sizes(int64_t index) const;

  // Of one example's prompt or input, and of all tokens and labels. Neither depends on a file's
  // name, place or format.
  uint64_t input_hash(int64_t index) const;
  uint64_t fingerprint() const;

  // These two read no example, and a subset has its whole's. The first tells sources apart as
  // fingerprint() does, and the second is the length of the longest sequence.
  uint64_t fingerprint_of_whole() const;
  int64_t longest_of_whole() const;

  Dataset subset(std::vector<int64_t> indices) const;

  // Whole datasets, one after another.
  static Dataset joined(const std::vector<Dataset>& sources);
  // Which of those an example came from.
  int64_t source_of(int64_t index) const { return locate(index).source; }

 private:
  struct Place {
    int64_t source = 0;
    int64_t index = 0;
  };
  Place locate(int64_t index) const;
  auto entry(int64_t index) const;

  std::vector<std::shared_ptr<const Store>> stores_;
  std::shared_ptr<const Findings> findings_ = std::make_shared<const Findings>();
  std::shared_ptr<const std::vector<int64_t>> subset_;
};

}  // namespace shardtune::data
