#include "data/encoding/unused.h"

#include <algorithm>
#include <string_view>

#include "core/regex.h"
#include "core/text.h"
#include "data/encoding/columns.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kColumn = {
    "columns that are not used",
    "dataset_text_field, target_field and label_field choose the columns to use; put anything else "
    "that the model should see in one of those"};
constexpr Omission::Kind kChatColumn = {
    "columns that only a conversation can use",
    "For a language model's prompts, set prompt_format: chat; `system` gives way to a system turn"};
constexpr Omission::Kind kInstructionColumn = {
    "columns that are used only beside `instruction`",
    "Rename the prompt's column to that, or join their text to it"};
constexpr Omission::Kind kMaskColumn = {
    "masks that are not applied",
    "label_mask_field names one with a 0 or 1 for each label; train_on: all turns off the masks of "
    "answers"};
constexpr Omission::Kind kNestedNan = {
    "NaN or Infinity within a list or an object, where it is read as null",
    "Write null where that is meant, or else put the word in quotes"};
constexpr Omission::Kind kNullColumn = {
    "no value in columns that shape the loss, and such a row is trained as if it lacked them",
    "Fill them in, or remove the columns"};
constexpr Omission::Kind kSplitColumn = {
    "a split's name, by which they are not sorted",
    "Every row of a file is used, so give held-out rows a file of their own"};

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

bool is_bookkeeping(const Row& row, std::string_view key, std::string_view text) {
  constexpr size_t kMostWordsInAName = 8;
  if (key == "source") return split_words(text).size() <= kMostWordsInAName;
  return is_one_of(key, {"", "id", "idx", "index", "uid", "uuid", "data_source", "dataset", "url",
                         "license", "unnamed:_0", "__index_level_0__"}) ||
         key.ends_with("_id") || (key == "header" && row.origin->is_fasta);
}

// A key's name tells, or the name of the file that it holds.
void refuse_media(const std::string& name, std::string_view text) {
  static const Regex kKey(R"((image|img|video|audio)s?(_?(url|path|file|\d+)s?)?|pixel_values)");
  static const Regex kFile(R"(\S+\.(png|jpe?g|webp|gif|bmp|tiff?|mp4|wav|mp3|flac))");
  constexpr size_t kLongestPath = 4096;
  if (kKey.matches_whole(column_key(name)) ||
      (text.size() <= kLongestPath && kFile.matches_whole(lower_case(text))))
    refuse("only the text model runs, so it would not see the row's `{}`", name);
}

const Omission::Kind& kind_of(std::string_view key) {
  if (is_one_of(key, {"system", "tools", "functions", "chat_template_kwargs"})) return kChatColumn;
  if (is_one_of(key, {"input", "history"})) return kInstructionColumn;
  if (key.ends_with("mask") || key.ends_with("masks")) return kMaskColumn;
  return key == "split" ? kSplitColumn : kColumn;
}

}  // namespace

void note_withheld_row(const Row& row, Encoded& result) {
  for (const char* name : {"weight", "train"}) {
    const Cell* cell = row.filled({name});
    if (cell == nullptr || cell->is_used) continue;
    const std::optional<bool> is_on = truth_in(cell->text);
    cell->is_used = is_on.has_value();
    if (is_on == false)
      result.note(Fate::Skipped, fmt::format("left out for a `{}` of 0 or false", name));
  }
}

void note_null_columns(const Row& row, const Names& names, Encoded& result) {
  for (const std::string& name : names) {
    if (const Cell* cell = row.find(name); cell != nullptr && cell->kind == Cell::Kind::Null)
      result.omissions.push_back({&kNullColumn, cell->name});
  }
}

void note_unused_columns(const Context& context, const Row& row, Encoded& result) {
  const bool is_multimodal = context.request().model_is_multimodal;
  for (const Omission& of_a_turn : result.omissions) {
    if (is_multimodal) refuse_media(of_a_turn.name, "");
  }
  for (const Cell& cell : row.cells) {
    // An objective says for itself what a null among its labels means.
    if (cell.is_used && cell.held_nan &&
        !has_column_key(context.layout().labels, column_key(cell.name)))
      result.omissions.push_back({&kNestedNan, cell.name});
    if (cell.is_used || cell.is_empty()) continue;
    const std::string key = column_key(cell.name);
    if (is_multimodal) refuse_media(cell.name, cell.text);
    // Rows to be answered often come with their right answers.
    const bool is_answer = has_column_key(context.layout().targets, key) ||
                           has_column_key(context.layout().labels, key) ||
                           key == column_key(context.settings().label_mask_field);
    if (is_bookkeeping(row, key, cell.text) || (context.predicting() && is_answer)) continue;
    result.omissions.push_back({&kind_of(key), cell.name});
  }
}

}  // namespace shardtune::data
