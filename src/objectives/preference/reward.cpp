// A reward model: a classifier with one output, trained so that a chosen text outscores a rejected
// one.

#include <algorithm>

#include "data/encoding/columns.h"
#include "data/encoding/prompt.h"
#include "data/encoding/unused.h"
#include "objectives/preference/pair_objective.h"
#include "objectives/preview.h"
#include "objectives/tasks/classifier.h"

namespace shardtune::objectives {
namespace {

using namespace data;

const Key kCentering{"center_rewards_coefficient",
                     "The weight of a penalty that keeps a pair's two scores around 0.", "",
                     kNotNegative};

class Reward final : public PairObjective {
 public:
  explicit Reward(const Brief& brief)
      : PairObjective(brief), centering_(brief.number(kCentering).value_or(0)) {}

  // Each sequence has one label, 0, on the token that is scored. The target is the pair's margin.
  void encode(const Context& context, const Row& row, Encoded& result) const override {
    const std::vector<Answered> texts = context.predicting() && !is_pair(row)
                                            ? std::vector{read_single(context, row, result)}
                                            : read_pair(context, row, result);
    for (const Answered& text : texts) add_scored(context, text, result);
    if (context.predicting()) return;
    for (const Answered& text : texts) {
      if (text.prompt_tokens == std::ssize(text.ids)) note_empty_answer(result);
    }
    if (texts[0].ids == texts[1].ids) note_equal_sides(result);
    note_null_columns(row, {"margin"}, result);
    if (const Cell* margin = row.filled({"margin"}))
      result.example.target = Classes::value_of(*margin, *row.origin, result.omissions);
  }

  // TRL gives the model the tokenizer's pad token, or else its end token.
  std::optional<int32_t> pad_id(const Tokenizer* tokenizer) const override {
    if (tokenizer == nullptr) return model().pad_id;
    return tokenizer->pad_id() ? tokenizer->pad_id() : tokenizer->eos_id();
  }

  Example synthesize(uint64_t key, int64_t prompt_length) const override {
    Example example = PairObjective::synthesize(key, prompt_length);
    example.labels.assign(example.ids.size(), kIgnoredLabel);
    example.labels[example.breaks[0] - 1] = example.labels.back() = 0;
    return example;
  }

  Json describe(std::span<const float> scores, const Tokenizer* tokenizer) const override {
    return scores.size() == 1 ? PairObjective::describe(scores, tokenizer)
                              : Json{{"prediction", Json::array(scores)}};
  }

  Json to_json(const Example& example) const override {
    const std::vector<Sequence> sides = example.sequences();
    return {{"chosen_ids", Json::array(sides[0].ids)},
            {"rejected_ids", Json::array(sides[1].ids)},
            {"margin", example.target}};
  }

 private:
  static Answered read_single(const Context& context, const Row& row, Encoded& result) {
    if (tokenized_input(row, context.settings()) != nullptr)
      return {read_tokenized(row, context.settings(), {}).ids};
    if (std::optional<Answered> answered = read_completion(context, row, result)) return *answered;
    const Names names = names_or(context.settings().dataset_text_field, {"text"});
    return {encode_text(context, text_of(require(row, names, "dataset_text_field")))};
  }

  void add_scored(const Context& context, const Answered& text, Encoded& result) const {
    const int64_t limit = context.settings().max_length;
    if (text.ids.empty()) refuse("one of its sides has no tokens");
    // A text that is cut no longer shows what it was judged for.
    if (std::ssize(text.ids) > limit && !context.predicting())
      result.note(Fate::Dropped, fmt::format("dropped as longer than max_length ({})", limit));
    Example& example = result.example;
    const int64_t start = std::ssize(example.ids);
    append(context, text, std::ssize(text.ids), example, result);
    const std::optional<int32_t> pad =
        pad_id(context.has_tokenizer() ? &context.tokenizer() : nullptr);
    example
        .labels[start + pooled_row(std::span(example.ids).subspan(start), model().pooling, pad)] =
        0;
  }

  Figures figures() const override {
    const Term& c = chosen().score;
    const Term& r = rejected().score;
    return {{"loss", -log_sigmoid(c - r - target()) + centering_ * (c + r) * (c + r)},
            {"accuracy", is_positive(c - r)},
            {"margin", c - r},
            {"min_reward", -max(-c, -r), 1, Figure::Kind::Least},
            {"mean_reward", (c + r) / 2},
            {"max_reward", max(c, r), 1, Figure::Kind::Most}};
  }

  double centering_;
};

}  // namespace

ObjectiveRow reward() {
  return {.objective = "reward",
          .task = "sequence_classification",
          .peft_task_type = "SEQ_CLS",
          .hub = {"text-classification", "AutoModelForSequenceClassification", "", "",
                  // A text is scored at its last token that is not padding.
                  "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token\n"
                  "model.config.get_text_config().pad_token_id = tokenizer.pad_token_id"},
          .head = Head::Sequence,
          .outputs = 1,
          .learning_rate = 1e-4,
          .shared_keys = "max_length prompt_format chat_template target_field",
          .keys = {kCentering},
          .make = kMakerOf<Reward>};
}

}  // namespace shardtune::objectives
