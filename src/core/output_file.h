#pragma once
// A file that is written piece by piece, and appears under its name only once it is whole.

#include <cstdint>
#include <string_view>

#include "core/files.h"

namespace shardtune {

inline constexpr std::string_view kTemporarySuffix = ".tmp";

class OutputFile {
 public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  // Without commit(), removes what was written.
  ~OutputFile();

  void append(const void* data, size_t bytes);
  void append(std::string_view text) { append(text.data(), text.size()); }
  void commit();

 private:
  Path path_;
  Path temporary_;
  int descriptor_;
};

// Makes a folder and its parents, or refuses with the reason.
void make_folder(const Path& folder);

// Refuses a path that a finished file must not be moved onto.
Path replaceable(Path path);

}  // namespace shardtune
