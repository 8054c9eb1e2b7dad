#pragma once
// From what the user named to files, and from a file to the reader for its format.

#include <memory>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/readers/row.h"
#include "data/readers/text_input.h"

namespace shardtune::data {

// A file; the data files under a folder; or a glob's matches. Sorted, and never empty.
// Refuses a folder that mixes a data set's splits.
// With `takes_clips`, sound files are data too, in a folder that has no listing.
std::vector<Path> find_files(const std::string& pattern, const Warn& warn,
                             bool takes_clips = false);

// Whether any commas in it are part of a path or a glob, and do not separate several.
bool is_one_pattern(const std::string& text);

struct ReadOptions {
  std::vector<std::string> columns;  // those that may be used
  bool text_by_lines = false;        // else a plain-text file is one document
  std::string encoding;              // of text files; empty for UTF-8 and what shows itself
  Warn warn;
  bool takes_clips = false;
};

// Knows the format by the file's contents where they show it, and else by its name.
std::unique_ptr<RowReader> open_rows(const Path& path, const ReadOptions& options);

}  // namespace shardtune::data
