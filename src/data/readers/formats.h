#pragma once
// A reader for each file format. Those for text work on files and on bytes in memory alike.

#include <memory>
#include <string>
#include <vector>

#include "data/readers/row.h"
#include "data/readers/text_input.h"

namespace shardtune::data {

// An array of objects, an object on each line, or indented objects one after another.
std::unique_ptr<RowReader> read_json(TextInput input);

// `columns` are the names to look for: they tell the header from a title, and give the separator.
// `separator` is for a header that does not show one.
std::unique_ptr<RowReader> read_csv(TextInput input, const std::vector<std::string>& columns,
                                    char separator = ',');
// Whether the first line is a header of several columns, one of them in `columns`.
bool starts_with_header(TextInput& input, const std::vector<std::string>& columns);

// Rows of `id`, `header` and `sequence`.
std::unique_ptr<RowReader> read_fasta(TextInput input);

// One document, in passages whose cell is `text`; or each line that is not blank as a row.
std::unique_ptr<RowReader> read_document(TextInput input);
std::unique_ptr<RowReader> read_lines(TextInput input);

// One row, which stands for the sound file itself.
std::unique_ptr<RowReader> read_clip_as_row(const Path& path);

// Through the optional module that links Arrow.
std::unique_ptr<RowReader> read_parquet(const Path& path);

}  // namespace shardtune::data
