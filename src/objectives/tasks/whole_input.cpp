#include "objectives/tasks/whole_input.h"

#include "data/encoding/columns.h"
#include "data/encoding/context.h"

namespace shardtune::objectives {

using namespace data;

std::string input_text(const Context& context, const Row& row) {
  const Cell& cell = require(row, context.layout().inputs, "dataset_text_field");
  if (trim(text_of(cell)).empty()) refuse("`{}` is null or empty", cell.name);
  return context.reads_proteins() ? tidy_residues(cell.text) : cell.text;
}

void cut_tokenized(const Context& context, Encoded& result) {
  const int64_t limit = context.settings().max_length;
  if (context.must_cut(result.example.ids.size(), limit, "max_length", result))
    result.example.ids.resize(limit);
}

void encode_whole_input(const Context& context, const Row& row, Encoded& result) {
  if (tokenized_input(row, context.settings()) != nullptr) {
    result.example.ids = read_tokenized(row, context.settings(), {}).ids;
    cut_tokenized(context, result);
  } else {
    result.example.ids = context.encode_input(input_text(context, row), result);
  }
}

}  // namespace shardtune::objectives
