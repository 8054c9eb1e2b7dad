// A class for each token, each word, or each residue of a protein.

#include <algorithm>

#include "core/text.h"
#include "core/utf8.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "data/readers/json.h"
#include "objectives/preview.h"
#include "objectives/tasks/classifier.h"
#include "objectives/tasks/whole_input.h"

namespace shardtune::objectives {
namespace {

using namespace data;

constexpr Omission::Kind kNullLabel = {
    "labels that are null, NaN or infinite, whose tokens are left out of the loss",
    "Fill them in, or write -100 where that is meant"};
constexpr Omission::Kind kSharedToken = {
    "labels that no token takes, since a token has only that of its first character",
    "To label words, list them in `tokens`; a label for each token is also taken"};

// Stands for null until the masks are applied, since a label that they hide is not missed.
constexpr int32_t kMissingLabel = kIgnoredLabel - 1;

void ignore_missing_labels(Encoded& result) {
  std::vector<int32_t>& labels = result.example.labels;
  if (std::ranges::count(labels, kMissingLabel) == 0) return;
  std::ranges::replace(labels, kMissingLabel, kIgnoredLabel);
  result.omissions.push_back({&kNullLabel});
}

std::vector<int32_t> class_ids(const Context& context, const Cell& cell) {
  std::vector<int32_t> ids;
  for (const Cell& item : items_of(cell)) {
    ids.push_back(item.kind == Cell::Kind::Null ? kMissingLabel : context.classes()->id_of(item));
  }
  if (ids.empty()) refuse("`{}` is null or empty", cell.name);
  return ids;
}

// A text, and where each of the parts that have a label begins.
struct Parts {
  std::string text;
  std::vector<int64_t> starts;
  bool are_words = false;
};

// A residue is any character but a space. So labels stay in line when residues are spaced out.
Parts residues_of(std::string text) {
  Parts parts{std::move(text)};
  for (int64_t at = 0; at < std::ssize(parts.text); ++at) {
    if (!is_space(parts.text[at]) && !continues_character(parts.text[at]))
      parts.starts.push_back(at);
  }
  return parts;
}

const Cell* find_words(const Context& context, const Row& row) {
  const Cell* cell =
      row.filled(names_or(context.settings().dataset_text_field, {"tokens", "words"}));
  if (cell == nullptr || !is_list(*cell)) return nullptr;
  // A text may stand in brackets too, and a list of numbers is no list of words.
  return contains(cell->text, "\"") && !context.reads_proteins() ? cell : nullptr;
}

Parts words_of(const Cell& list) {
  Parts parts{.are_words = true};
  list.is_used = true;
  for (const Cell& word : json_elements(list.text)) {
    if (!parts.text.empty()) parts.text += ' ';
    parts.starts.push_back(std::ssize(parts.text));
    parts.text += trim(word.text);
    if (trim(word.text).empty()) refuse("word {} of `{}` is empty", parts.starts.size(), list.name);
  }
  return parts;
}

// A token takes the label of the first part that begins in it, so of a word's tokens only the first
// has one.
std::vector<int32_t> labels_by_token(const Parts& parts, const Encoding& encoding,
                                     const std::vector<int32_t>& labels) {
  std::vector<int32_t> by_token;
  auto start = parts.starts.begin();
  for (const ByteRange range : encoding.offsets) {
    start = std::lower_bound(start, parts.starts.end(), range.begin);
    const bool has_one = start != parts.starts.end() && *start < range.end;
    by_token.push_back(has_one ? labels[start++ - parts.starts.begin()] : kIgnoredLabel);
  }
  return by_token;
}

// Without a cell they are 0, wherever a prediction is wanted.
std::vector<int32_t> place_labels(const Parts& parts, const Encoding& encoding, const Cell* cell,
                                  std::vector<int32_t> labels, Encoded& result) {
  if (cell == nullptr)
    labels.assign(parts.are_words ? parts.starts.size() : encoding.ids.size(), 0);
  const bool are_per_token = !parts.are_words && labels.size() == encoding.ids.size();
  if (are_per_token && (cell == nullptr || labels.size() != parts.starts.size())) return labels;
  if (labels.size() != parts.starts.size()) {
    refuse("`{}` has {} labels for {} {}; it needs one for each", cell->name, labels.size(),
           parts.starts.size(), parts.are_words ? "words" : "residues");
  }
  std::vector<int32_t> by_token = labels_by_token(parts, encoding, labels);
  const auto count = [](const std::vector<int32_t>& all) {
    return std::ssize(all) - std::ranges::count(all, kIgnoredLabel);
  };
  if (count(by_token) == count(labels)) return by_token;
  if (parts.are_words)
    refuse("one of its words begins with a character that the tokenizer drops, or shares a token");
  result.omissions.push_back({&kSharedToken});
  return by_token;
}

class TokenClassification final : public Classifier {
 public:
  using Classifier::Classifier;

  RowLayout layout() const override {
    return {.inputs = {"text", "sequence", "tokens", "words"},
            .labels = {"labels", "label", "ner_tags", "tags"},
            .labels_are_tokens = false};
  }

  void encode(const Context& context, const Row& row, Encoded& result) const override {
    const Settings& settings = context.settings();
    Example& example = result.example;
    const Cell* cell = context.predicting() ? nullptr : &label_cell(context, row);
    std::vector<int32_t> labels =
        cell != nullptr ? class_ids(context, *cell) : std::vector<int32_t>();

    if (tokenized_input(row, settings) != nullptr) {
      Tokenized tokens = read_tokenized(row, settings, std::move(labels));
      example.ids = std::move(tokens.ids);
      example.labels = std::move(tokens.labels);
      cut_tokenized(context, result);
      example.labels.resize(example.ids.size(), 0);
      return ignore_missing_labels(result);
    }

    const Tokenizer& tokenizer = context.tokenizer();
    const Cell* words = find_words(context, row);
    const Parts parts = words != nullptr ? words_of(*words) : residues_of(input_text(context, row));
    Encoding encoding = tokenizer.encode_with_offsets(parts.text);
    if (cell != nullptr && !settings.label_mask_field.empty())
      apply_mask(require(row, {settings.label_mask_field}, "label_mask_field"), labels);
    example.labels = place_labels(parts, encoding, cell, std::move(labels), result);
    example.labels.insert(example.labels.begin(), context.add_start(encoding.ids), kIgnoredLabel);
    example.ids = context.encode_input(parts.text, result);
    example.labels.resize(example.ids.size() - tokenizer.suffix().size(), kIgnoredLabel);
    example.labels.resize(example.ids.size(), kIgnoredLabel);
    ignore_missing_labels(result);
  }

  Bucket sizes(const Example& example) const override { return sizes_of(example, Predicts::Own); }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Own);
  }

  Json describe(std::span<const float> logits, const Tokenizer* /*tokenizer*/) const override {
    std::map<std::string, std::vector<Json>> lists = {{"prediction", {}}, {"probabilities", {}}};
    for (size_t at = 0; at < logits.size(); at += outputs()) {
      for (const auto& [key, value] : classify(logits.subspan(at, outputs())).members())
        lists[key].push_back(value);
    }
    return lists;
  }

  Json reference(const Example& example, const Tokenizer* /*tokenizer*/) const override {
    Json labels = Json::array();
    for (const int32_t label : example.labels) {
      if (label != kIgnoredLabel) labels.push_back(json_of(label));
    }
    return labels;
  }

  std::string show(const Example& example, const Printer& printer) const override {
    return printer.tagged(example, [&](int32_t id) { return name_of(id); });
  }
};

}  // namespace

ObjectiveRow token_classification() {
  return {
      .task = "token_classification",
      .peft_task_type = "TOKEN_CLS",
      .hub = {"token-classification", "AutoModelForTokenClassification", ""},
      .head = Head::Token,
      .shared_keys = "max_length label_field label_mask_field num_labels class_names class_weights",
      .make = kMakerOf<TokenClassification>};
}

}  // namespace shardtune::objectives
