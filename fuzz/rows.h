#pragma once
// What the readers of data files promise.

#include <utility>

#include "data/readers/row.h"
#include "data/readers/text_input.h"
#include "target.h"

namespace shardtune::fuzz {

// In short reads, so that characters, line ends and quotes straddle them.
inline data::TextInput input_of(std::string_view file) {
  const size_t step = 1 + file.size() % 61;
  const auto source = [file, step]() mutable {
    return std::string(
        std::exchange(file, file.substr(std::min(step, file.size()))).substr(0, step));
  };
  return {"input", source, [](const std::string& /*warning*/) {}};
}

// Rows end, and come in the order of their lines. A broken one does not stop the rest.
inline void check_rows(const std::unique_ptr<data::RowReader>& reader, std::string_view file) {
  int64_t line = 1;
  size_t count = 0;
  for (data::Row row; reader->next(row); row = {}) {
    ++count;
    ST_ASSERT(count <= file.size() && row.line >= line);
    line = row.line;
    try {
      row.finish();
      row.find("text");
    } catch (const InputError& error) {
      ST_ASSERT(*error.what() != '\0');
    }
  }
}

}  // namespace shardtune::fuzz
