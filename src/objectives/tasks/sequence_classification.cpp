// One class, or one number, for a whole row.

#include "data/encoding/context.h"
#include "objectives/preview.h"
#include "objectives/tasks/classifier.h"
#include "objectives/tasks/whole_input.h"
#include "ops/scope.h"

namespace shardtune::objectives {
namespace {

using namespace data;

class SequenceClassification final : public Classifier {
 public:
  using Classifier::Classifier;

  RowLayout layout() const override {
    return {.inputs = {"text", "sequence"},
            .labels = {"label", "labels"},
            .labels_are_tokens = false,
            .split_by_class = true};
  }

  // An example has one label; in regression it is 0, and the value is its target.
  void encode(const Context& context, const Row& row, Encoded& result) const override {
    encode_whole_input(context, row, result);
    Example& example = result.example;
    example.labels = {0};
    if (context.predicting()) return;
    const Cell& label = label_cell(context, row);
    if (context.classes()->is_regression()) {
      example.target = Classes::value_of(label, *row.origin, result.omissions);
    } else {
      example.labels = {context.classes()->id_of(label)};
    }
  }

  Bucket sizes(const Example& example) const override {
    const int64_t length = std::ssize(example.ids);
    return {.tokens = length,
            .segments = 1,
            .labels = example.labels[0] == kIgnoredLabel ? 0 : 1,
            .longest = length};
  }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_pooled(example.ids, pooled_row(example.ids, model().pooling, model().pad_id),
                     example.labels[0]);
    if (is_regression()) batch.add_to_column(kTargets, example.target);
  }

  Json describe(std::span<const float> logits, const Tokenizer* tokenizer) const override {
    return is_regression() ? Objective::describe(logits, tokenizer) : classify(logits);
  }

  Json reference(const Example& example, const Tokenizer* /*tokenizer*/) const override {
    return is_regression() ? Json(example.target) : json_of(example.labels[0]);
  }

  std::string show(const Example& example, const Printer& printer) const override {
    const std::string label =
        is_regression() ? fmt::format("{}", example.target) : name_of(example.labels[0]);
    return fmt::format("{}\nlabel: {}", printer.text(example.ids),
                       printer.marked(Printer::printable(label)));
  }

  Json to_json(const Example& example) const override {
    return {{"input_ids", example.ids},
            {"labels", is_regression() ? Json(example.target) : Json(example.labels[0])}};
  }
};

}  // namespace

ObjectiveRow sequence_classification() {
  return {.task = "sequence_classification",
          .peft_task_type = "SEQ_CLS",
          .hub = {"text-classification", "AutoModelForSequenceClassification", ""},
          .head = Head::Sequence,
          .shared_keys = "max_length label_field num_labels class_names class_weights problem_type",
          .make = kMakerOf<SequenceClassification>};
}

}  // namespace shardtune::objectives
