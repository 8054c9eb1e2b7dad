// Rows with one label, or with one for each residue.

#include <algorithm>

#include "data/encoders/columns.h"
#include "data/encoders/encoder.h"

namespace shardtune::data {
namespace {

const Cell& label_cell(const Row& row, const Settings& settings) {
  return require(row, label_names(settings),
                 row.origin->is_fasta ? "label_pattern or train_labels_file" : "label_field");
}

const std::string& input_text(const Row& row, const Settings& settings) {
  const Cell& cell = require(row, input_names(settings), "dataset_text_field");
  if (trim(text_of(cell)).empty()) refuse("`{}` is null or empty", cell.name);
  return cell.text;
}

std::vector<int32_t> class_ids(const Context& context, const Cell& cell) {
  std::vector<int32_t> ids;
  for (const Cell& item : items_of(cell)) {
    ids.push_back(item.kind == Cell::Kind::Null ? kIgnoredLabel : context.classes().id_of(item));
  }
  if (ids.empty()) refuse("`{}` is null or empty", cell.name);
  return ids;
}

void cut_tokenized(const Context& context, Encoded& result) {
  const int64_t limit = context.settings().max_length;
  if (context.must_cut(result.example.ids.size(), limit, "max_length", result)) {
    result.example.ids.resize(limit);
  }
}

// A token takes the label of its first residue, which is any character but a space. So labels stay
// in line when residues are spaced out, or when unknown ones merge into one token.
std::vector<int32_t> labels_by_token(std::string_view text, const Encoding& encoding,
                                     const Cell& cell, const std::vector<int32_t>& labels) {
  std::vector<int64_t> residue_starts;
  for (int64_t at = 0; at < std::ssize(text); ++at) {
    if (!is_space(text[at]) && !continues_character(text[at])) residue_starts.push_back(at);
  }
  if (labels.size() != residue_starts.size()) {
    if (labels.size() == encoding.ids.size()) return labels;
    refuse("`{}` has {} labels for {} residues; it needs one for each", cell.name, labels.size(),
           residue_starts.size());
  }
  std::vector<int32_t> by_token;
  auto residue = residue_starts.begin();
  for (const ByteRange range : encoding.offsets) {
    residue = std::lower_bound(residue, residue_starts.end(), range.begin);
    const bool has_one = residue != residue_starts.end() && *residue < range.end;
    by_token.push_back(has_one ? labels[residue++ - residue_starts.begin()] : kIgnoredLabel);
  }
  return by_token;
}

}  // namespace

void encode_sequence_label(const Context& context, const Row& row, Encoded& result) {
  const Settings& settings = context.settings();
  Example& example = result.example;
  if (tokenized_input(row, settings) != nullptr) {
    example.ids = read_tokenized(row, settings, {}).ids;
    cut_tokenized(context, result);
  } else {
    example.ids = context.encode_input(input_text(row, settings), result);
  }
  example.labels = {0};
  if (context.predicting()) return;
  const Cell& label = label_cell(row, settings);
  if (context.classes().is_regression()) {
    example.target = Classes::value_of(label, *row.origin);
  } else {
    example.labels = {context.classes().id_of(label)};
  }
}

void encode_token_labels(const Context& context, const Row& row, Encoded& result) {
  const Settings& settings = context.settings();
  Example& example = result.example;
  const Cell* cell = context.predicting() ? nullptr : &label_cell(row, settings);
  std::vector<int32_t> labels =
      cell != nullptr ? class_ids(context, *cell) : std::vector<int32_t>();

  if (tokenized_input(row, settings) != nullptr) {
    Tokenized tokens = read_tokenized(row, settings, std::move(labels));
    example.ids = std::move(tokens.ids);
    example.labels = std::move(tokens.labels);
    cut_tokenized(context, result);
    example.labels.resize(example.ids.size(), 0);
    return;
  }

  const Tokenizer& tokenizer = context.tokenizer();
  const std::string& text = input_text(row, settings);
  Encoding encoding = tokenizer.encode_with_offsets(text);
  if (cell == nullptr) {
    example.labels.assign(encoding.ids.size(), 0);
  } else {
    if (!settings.label_mask_field.empty()) {
      apply_mask(require(row, {settings.label_mask_field}, "label_mask_field"), labels);
    }
    example.labels = labels_by_token(text, encoding, *cell, labels);
  }
  example.labels.insert(example.labels.begin(), context.add_start(encoding.ids), kIgnoredLabel);
  example.ids = context.encode_input(text, result);
  example.labels.resize(example.ids.size() - tokenizer.suffix().size(), kIgnoredLabel);
  example.labels.resize(example.ids.size(), kIgnoredLabel);
}

}  // namespace shardtune::data
