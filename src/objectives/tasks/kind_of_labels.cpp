#include "objectives/tasks/kind_of_labels.h"

#include <algorithm>

#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "data/load.h"
#include "objectives/objective.h"

namespace shardtune::objectives {
namespace {

using namespace data;

bool most_rows(const Request& request, const ModelFacts& model,
               bool (*holds)(const Context&, const Row&)) {
  constexpr int kRowsToLookAt = 100;
  const Settings& settings = request.settings;
  const data::Source source =
      settings.train().empty() ? settings.validation() : settings.train().front();
  if (source.files.empty()) return false;

  const ObjectiveRow& whole =
      *std::ranges::find(objective_rows(), Head::Sequence, &ObjectiveRow::head);
  const std::unique_ptr<Objective> reader = whole.make({whole, model, settings});
  Request asked = request;
  asked.encoder = reader.get();
  const Context context(asked, Purpose::Loss);
  return request.turns.once(Turns::kEveryRank, [&] {
    int rows = 0;
    int holding = 0;
    survey_rows(context, source, [&](const Row& row) {
      holding += holds(context, row) ? 1 : 0;
      return ++rows < kRowsToLookAt;
    });
    return 2 * holding > rows;
  });
}

// The count need only be near that of the tokens or residues; the encoder checks it exactly.
bool has_label_for_each_token(const Context& context, const Row& row) {
  const Cell* label = row.filled(context.layout().labels);
  if (label == nullptr) return row.filled({"ner_tags", "tags"}) != nullptr;
  if (!is_list(*label) && !label->is_string()) return false;
  const int64_t items = std::ssize(items_of(*label));
  const auto is_near = [&](int64_t count) { return std::abs(items - count) <= count / 10; };
  if (const Cell* ids = tokenized_input(row, context.settings()))
    return is_list(*label) && is_near(std::ssize(items_of(*ids)));

  const Cell* input = row.filled(context.layout().inputs);
  if (input == nullptr || is_list(*input)) return is_list(*label);
  const std::string& text = input->text;
  if (items > 1 && is_near(std::ssize(text) - std::ranges::count_if(text, is_space))) return true;
  return is_list(*label) &&
         is_near(std::ssize(context.tokenizer().encode(text, Specials::Without)));
}

bool has_list_of_labels(const Context& context, const Row& row) {
  const Cell* label = row.filled(context.layout().labels);
  return label != nullptr && is_list(*label);
}

}  // namespace

Head head_for_labels(const Request& request, const ModelFacts& model) {
  return most_rows(request, model, has_label_for_each_token) ? Head::Token : Head::Sequence;
}

std::string problem_type_of(const Request& request, const ModelFacts& model) {
  if (!request.settings.problem_type.empty()) return request.settings.problem_type;
  if (!model.problem_type.empty()) return model.problem_type;
  return most_rows(request, model, has_list_of_labels) ? kMultiLabel : "";
}

}  // namespace shardtune::objectives
