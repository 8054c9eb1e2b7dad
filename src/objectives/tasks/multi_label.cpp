// Any number of classes for a whole row. An example's labels are the ids of those that it has.

#include <algorithm>
#include <cmath>
#include <set>

#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "data/encoding/printed_list.h"
#include "objectives/preview.h"
#include "objectives/programs.h"
#include "objectives/tasks/classifier.h"
#include "objectives/tasks/whole_input.h"

namespace shardtune::objectives {
namespace {

using namespace data;

// In a table, names lie between commas and may have spaces.
std::vector<Cell> listed_in(const Cell& cell) {
  if (is_list(cell)) return items_of(cell);
  cell.is_used = true;
  if (!cell.is_string()) return {cell};
  return printed_items(cell.text, /*has_brackets=*/false);
}

// Whether the items could be a 0 or a 1 for each class.
bool are_flags(const std::vector<Cell>& items) {
  return items.size() > 1 && std::ranges::all_of(items, [](const Cell& item) {
           return truth_in(item.text).has_value();
         });
}

std::vector<int32_t> classes_in(const Cell& cell, const Classes& classes) {
  const std::vector<Cell> items = listed_in(cell);
  const size_t count = classes.names().size();
  const bool are_by_class = are_flags(items) && items.size() == count;
  std::set<int32_t> ids;
  for (int32_t index = 0; index < std::ssize(items); ++index) {
    if (!are_by_class) ids.insert(classes.id_of(items[index]));
    if (are_by_class && truth_in(items[index].text) == true) ids.insert(index);
  }
  if (!are_by_class && are_flags(items) && ids.size() < items.size())
    refuse("`{}` has {} flags, for {} classes", cell.name, items.size(), count);
  if (ids.contains(kIgnoredLabel))
    refuse("`{}` has {}, but no class can be ignored", cell.name, kIgnoredLabel);
  return {ids.begin(), ids.end()};
}

// That is how a table says "none", where a null in JSON may mean "not known".
bool has_blank_in_table(const Row& row, const Names& names) {
  return row.filled(names) == nullptr &&
         std::ranges::count(row.cells, Cell::Kind::Untyped, &Cell::kind) > 0 &&
         std::ranges::any_of(names,
                             [&](const std::string& name) { return row.find(name) != nullptr; });
}

float probability_of(float logit) { return 1 / (1 + std::exp(-logit)); }

class MultiLabel final : public Classifier {
 public:
  using Classifier::Classifier;

  RowLayout layout() const override {
    return {
        .inputs = {"text", "sequence"}, .labels = {"labels", "label"}, .labels_are_tokens = false};
  }

  std::optional<Classes> find_classes(const data::Context& context,
                                      const Survey& survey) const override {
    Settings settings = context.settings();
    std::optional<Classes> classes = classes_from(settings);
    if (context.predicting()) return classes ? classes : LabelSurvey().decide(settings, false);

    LabelSurvey labels;
    size_t most_items = 0;
    bool all_are_flags = true;
    bool has_long_flags = false;
    std::string two_flags;  // the place of a row that could be read either way
    survey([&](const Row& row) {
      const Cell* cell = row.filled(context.layout().labels);
      if (cell == nullptr) return true;
      const std::vector<Cell> items = listed_in(*cell);
      for (const Cell& item : items) labels.add(item, row);
      most_items = std::max(most_items, items.size());
      const bool has_flags = are_flags(items);
      all_are_flags = all_are_flags && has_flags;
      if (has_flags && items.size() == 2) two_flags = row.place();
      has_long_flags = has_long_flags || (has_flags && items.size() > 2);
      return true;
    });
    if (!classes && all_are_flags && most_items > 0) {
      settings.num_labels = settings.num_labels.value_or(most_items);
      labels = {};
    }
    if (!classes) classes = labels.decide(settings, false);
    if (!two_flags.empty() && (classes->names().size() == 2 ? !all_are_flags : has_long_flags)) {
      refuse(
          "{}: its two labels could be ids or flags; use names, or a flag for each class in every "
          "row",
          two_flags);
    }
    return classes;
  }

  void encode(const data::Context& context, const Row& row, Encoded& result) const override {
    encode_whole_input(context, row, result);
    if (!context.predicting() && !has_blank_in_table(row, context.layout().labels))
      result.example.labels = classes_in(label_cell(context, row), context.classes().value());
  }

  Bucket sizes(const Example& example) const override {
    const int64_t length = std::ssize(example.ids);
    return {.tokens = length, .segments = 1, .labels = 1, .longest = length};
  }

  Constants survey(const Examples& /*examples*/, const Measure& /*measure*/) const override {
    return {};
  }

  void collate(const Example& example, Collator& batch) const override {
    batch.add_pooled(example.ids, pooled_row(example.ids, model().pooling, model().pad_id), 0);
    for (int32_t id = 0; id < outputs(); ++id)
      batch.add_to_column(kTargets, has(example, id) ? weight_of(id) : 0);
  }

  void build(const Network& network) const override {
    const Scope& g = network.scope();
    const HeadOutputs outputs = g.head_loss(network.run(), LossKind::Binary);
    g.result(results::kLosses, outputs.losses);
    g.result(results::kLogits, outputs.logits);
  }

  void count(const MicroBatch& batch, const Results& results, Tally& tally) const override {
    if (batch.labels.empty()) return;
    for (const float loss : results.get<float>(results::kLosses)) tally.add("loss", loss);
    tally.append("logits", results.get<float>(results::kLogits));
    tally.append("truths", batch.columns.at(kTargets));
  }

  Metrics metrics(const Tally& tally) const override {
    const std::vector<metrics::ClassCounts> classes = counts_of(tally);
    metrics::ClassCounts all;
    Tally means;
    for (int32_t id = 0; id < outputs(); ++id) {
      all = {all.correct + classes[id].correct, all.predicted + classes[id].predicted,
             all.labelled + classes[id].labelled};
      if (const double area = auc_of(tally, id); !std::isnan(area)) means.add("auc", area);
    }
    const std::span<const float> logits = tally.list("logits");
    const std::span<const float> truths = tally.list("truths");
    for (size_t first = 0; first < logits.size(); first += outputs()) {
      const bool is_exact =
          std::ranges::equal(logits.subspan(first, outputs()), truths.subspan(first, outputs()),
                             [](float logit, float truth) { return (logit > 0) == (truth > 0); });
      means.add("exact", is_exact ? 1 : 0);
    }
    return {{"loss", tally.figure("loss").mean()},
            {"accuracy", means.figure("exact").mean()},
            {"f1", metrics::macro_f1(classes)},
            {"f1_micro", logits.empty() ? NAN : all.f1()},
            {"auc", means.figure("auc").mean()}};
  }

  Json by_class(const Tally& tally) const override { return scores_of(counts_of(tally)); }

  Json describe(std::span<const float> logits, const Tokenizer* /*tokenizer*/) const override {
    Json chosen = Json::array();
    std::vector<float> probabilities;
    for (int32_t id = 0; id < outputs(); ++id) {
      if (logits[id] > 0) chosen.push_back(json_of(id));
      probabilities.push_back(probability_of(logits[id]));
    }
    return {{"prediction", chosen}, {"probabilities", by_name(probabilities)}};
  }

  Json reference(const Example& example, const Tokenizer* /*tokenizer*/) const override {
    Json classes = Json::array();
    for (const int32_t id : example.labels) classes.push_back(json_of(id));
    return classes;
  }

  std::string show(const Example& example, const Printer& printer) const override {
    std::string shown = printer.text(example.ids) + "\nlabels:";
    for (const int32_t id : example.labels)
      shown += " " + printer.marked(Printer::printable(name_of(id)));
    return shown;
  }

  Json to_json(const Example& example) const override {
    std::vector<float> flags(outputs());
    for (const int32_t id : example.labels) flags[id] = 1;
    return {{"input_ids", example.ids}, {"labels", flags}};
  }

 private:
  static bool has(const Example& example, int32_t id) {
    return std::ranges::binary_search(example.labels, id);
  }

  // As PyTorch suggests for pos_weight.
  double balancing_weight(double count, double labels, int64_t /*classes*/) const override {
    return count < labels ? (labels - count) / count : 1;
  }

  std::vector<metrics::ClassCounts> counts_of(const Tally& tally) const {
    const std::span<const float> logits = tally.list("logits");
    const std::span<const float> truths = tally.list("truths");
    std::vector<metrics::ClassCounts> classes(outputs());
    for (size_t at = 0; at < logits.size(); ++at) {
      metrics::ClassCounts& counts = classes[at % outputs()];
      counts.correct += logits[at] > 0 && truths[at] > 0 ? 1 : 0;
      counts.predicted += logits[at] > 0 ? 1 : 0;
      counts.labelled += truths[at] > 0 ? 1 : 0;
    }
    return classes;
  }

  double auc_of(const Tally& tally, int32_t id) const {
    const std::span<const float> logits = tally.list("logits");
    const std::span<const float> truths = tally.list("truths");
    std::vector<int32_t> labels;
    std::vector<float> scores;
    for (size_t at = id; at < logits.size(); at += outputs()) {
      labels.push_back(truths[at] > 0 ? 1 : 0);
      scores.insert(scores.end(), {-logits[at], logits[at]});
    }
    return metrics::auc(labels, scores, 2);
  }
};

}  // namespace

ObjectiveRow multi_label() {
  return {.task = "sequence_classification",
          .problem_type = kMultiLabel,
          .peft_task_type = "SEQ_CLS",
          .hub = {"text-classification", "AutoModelForSequenceClassification", ""},
          .head = Head::Sequence,
          .shared_keys = "max_length label_field num_labels class_names class_weights problem_type",
          .make = kMakerOf<MultiLabel>};
}

}  // namespace shardtune::objectives
