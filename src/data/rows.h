#pragma once
// The rows of a whole Source, file after file, with FASTA labels joined on.

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/regex.h"
#include "data/encoding/context.h"
#include "data/readers/files.h"

namespace shardtune::data {

struct SourceFiles {
  std::string pattern;
  std::vector<FileRows> files;
  bool is_from_hub = false;  // where a text file has a row on each line
  std::vector<Path> labels_files;
  std::vector<std::string> warnings;
};

SourceFiles find_source_files(const Source& source, bool takes_clips = false);

class SourceRows {
 public:
  SourceRows(const Context& context, const SourceFiles& source, Warn warn = {});

  // Fills a new Row. False at the end.
  bool next(Row& row);

 private:
  bool next_of_slice(Row& row);
  bool is_past_max_samples(const Row& row);
  void read_labels();
  void add_label(Row& row) const;

  const Context& context_;
  const SourceFiles& source_;
  ReadOptions options_;
  size_t next_file_ = 0;
  int64_t rows_read_ = 0;  // of this file, as are those that are taken
  int64_t rows_of_file_ = 0;
  std::unique_ptr<RowReader> reader_;
  std::optional<Regex> pattern_;
  std::unordered_map<std::string, std::string> labels_by_id_;
  bool warned_of_pattern_ = false;
};

}  // namespace shardtune::data
