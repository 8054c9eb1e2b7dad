#pragma once
// Finding a row's columns, and reading their values. All refuse by the column's name, and all
// that are given a value to read mark it as used.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/encoding/encoder.h"

namespace shardtune::data {

// The name that an option gives, or else the usual ones.
Names names_or(const std::string& chosen, Names usual);

// The first of `names` that is filled. Without one, lists the row's columns and suggests `option`.
const Cell& require(const Row& row, const Names& names, std::string_view option);

// A number counts as the text that it was written with, as it would in a table.
const std::string& text_of(const Cell& cell);
// Empty for a null or absent column.
std::string optional_text(const Row& row, const Names& names);

// From true, false, 1 or 0, in any case.
std::optional<bool> truth_in(std::string_view text);
std::optional<double> number_in(std::string_view text);

// A list; or a string that holds a JSON list, items between spaces or commas, or one item in each
// character.
std::vector<Cell> items_of(const Cell& cell);
bool is_list(const Cell& cell);
std::vector<int32_t> integers_of(const Cell& cell);
// Each item is 0 or 1.
std::vector<bool> mask_of(const Cell& cell);

// The `input_ids` of a tokenized row, which wins over text unless an option names a text column.
const Cell* tokenized_input(const Row& row, const Settings& settings);

struct Tokenized {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
};

// Applies label_mask_field and takes out the padding that `attention_mask` marks. `labels` are
// empty, or one for each id.
Tokenized read_tokenized(const Row& row, const Settings& settings, std::vector<int32_t> labels);

// The lengths of the examples that are packed in a row of `tokens` tokens, by its `seq_lengths` or
// `position_ids`.
std::vector<int32_t> packed_lengths(const Row& row, int64_t tokens);

// A protein's letters in upper case, without the star of a stop codon.
std::string tidy_residues(std::string_view sequence);

// Ignores the labels where `mask` is 0.
void apply_mask(const Cell& mask, std::vector<int32_t>& labels);

}  // namespace shardtune::data
