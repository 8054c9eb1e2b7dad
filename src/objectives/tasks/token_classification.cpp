// A class for each token, or for each residue of a protein.

#include <algorithm>

#include "core/utf8.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "objectives/preview.h"
#include "objectives/tasks/classifier.h"

namespace shardtune::objectives {
namespace {

using namespace data;

std::vector<int32_t> class_ids(const Context& context, const Cell& cell) {
  std::vector<int32_t> ids;
  for (const Cell& item : items_of(cell)) {
    ids.push_back(item.kind == Cell::Kind::Null ? kIgnoredLabel : context.classes()->id_of(item));
  }
  if (ids.empty()) refuse("`{}` is null or empty", cell.name);
  return ids;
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

class TokenClassification final : public Classifier {
 public:
  using Classifier::Classifier;

  RowLayout layout() const override {
    return {
        .inputs = {"text", "sequence"}, .labels = {"labels", "label"}, .labels_are_tokens = false};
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
      return;
    }

    const Tokenizer& tokenizer = context.tokenizer();
    const std::string text = input_text(context, row);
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

  Bucket sizes(const Example& example) const override { return sizes_of(example, Predicts::Own); }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Own);
  }

  Json describe(std::span<const float> logits) const override {
    std::map<std::string, std::vector<Json>> lists = {{"prediction", {}}, {"probabilities", {}}};
    for (size_t at = 0; at < logits.size(); at += outputs()) {
      for (const auto& [key, value] : classify(logits.subspan(at, outputs())).members())
        lists[key].push_back(value);
    }
    return lists;
  }

  std::string show(const Example& example, const Printer& printer) const override {
    std::string shown;
    for (size_t at = 0; at < example.ids.size(); ++at) {
      shown += (at > 0 ? " " : "") + printer.text(std::span(example.ids).subspan(at, 1));
      if (example.labels[at] != kIgnoredLabel)
        shown += printer.marked(Printer::printable(name_of(example.labels[at])));
    }
    return shown;
  }
};

}  // namespace

ObjectiveRow token_classification() {
  return {.task = "token_classification",
          .peft_task_type = "TOKEN_CLS",
          .hub = {"token-classification", "AutoModelForTokenClassification", ""},
          .head = Head::Token,
          .shared_keys = "max_length label_field label_mask_field num_labels class_names",
          .make = make_objective<TokenClassification>};
}

}  // namespace shardtune::objectives
