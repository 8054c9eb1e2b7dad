// Kahneman-Tversky optimization, from single answers that are good or bad. Each is valued against a
// baseline: how far the model has moved from its reference, on answers to other prompts.

#include <algorithm>

#include "objectives/preference/pair_objective.h"
#include "objectives/preview.h"

namespace shardtune::objectives {
namespace {

using data::Example;

const Key kDesirableWeight{"desirable_weight", "The weight of a good answer's loss.", "1",
                           kNotNegative};
const Key kUndesirableWeight{"undesirable_weight", "The weight of a bad answer's loss.", "1",
                             kNotNegative};

constexpr const char* kBaseline = "kl";
constexpr const char* kLogRatio = "log ratio";

class Kto final : public FormulaObjective {
 public:
  explicit Kto(const Brief& brief)
      : FormulaObjective(brief),
        beta_(*brief.number(kBeta)),
        desirable_weight_(*brief.number(kDesirableWeight)),
        undesirable_weight_(*brief.number(kUndesirableWeight)) {}

  // An example's target is 1 for a good answer and 0 for a bad one. A pair gives one of each.
  void encode(const data::Context& context, const data::Row& row,
              data::Encoded& result) const override {
    if (is_pair(row) && !has_verdict_on_answer(context, row)) {
      const std::vector<Answered> sides = read_pair(context, row, result);
      result.example = example_of(context, sides[0], true, result);
      result.further = {example_of(context, sides[1], false, result)};
      if (result.example.ids == result.further[0].ids) note_equal_sides(result);
      return;
    }
    const bool is_good = read_verdict(context, row);
    const std::optional<Answered> answer = read_completion(context, row, result);
    if (!answer)
      refuse("it has no `completion` or `messages`; its columns are {}", row.column_names());
    result.example = example_of(context, *answer, is_good, result);
  }

  Example synthesize(uint64_t key, int64_t prompt_length) const override {
    Example example = FormulaObjective::synthesize(key, prompt_length);
    example.target = std::round(example.target);
    return example;
  }

  Constants survey(const Examples& examples, const Measure& measure) const override {
    const auto at = [&](int64_t index) {
      return mismatched(examples.at(index), examples.at((index == 0 ? examples.count : index) - 1));
    };
    const Examples swapped{examples.count, [&](int64_t index) { return sizes(at(index)); }, at};
    const double drift = measure(swapped, {{kBaseline, 0}}).figure(kLogRatio).mean();
    return {{kBaseline, static_cast<float>(std::max(drift, 0.0))}};
  }

  Bucket with_room_to_survey(const Bucket& limits) const override {
    const int64_t length = std::min(2 * limits.longest, settings().max_length);
    return widest(limits, {.tokens = length, .labels = length, .longest = length});
  }

  Metrics metrics(const Tally& tally) const override {
    Metrics all = FormulaObjective::metrics(tally);
    all.emplace_back("rewards/margins", tally.figure("rewards/chosen").mean() -
                                            tally.figure("rewards/rejected").mean());
    return all;
  }

  std::string show(const Example& example, const Printer& printer) const override {
    return fmt::format("{}:\n{}", example.target > 0 ? "desirable" : "undesirable",
                       printer.marked_runs({example.ids, example.labels}));
  }

  Json to_json(const Example& example) const override {
    return {{"prompt_ids", example.prompt},
            {"completion_ids", Json::array(std::span(example.ids).subspan(example.prompt.size()))},
            {"label", example.target > 0}};
  }

 private:
  static bool has_verdict_on_answer(const data::Context& context, const data::Row& row) {
    return row.filled(context.layout().labels) != nullptr &&
           (has_own_answer(context, row) || row.filled({"completion_ids"}) != nullptr);
  }

  static Example example_of(const data::Context& context, const Answered& answer, bool is_good,
                            data::Encoded& result) {
    Example example{.target = is_good ? 1.0F : 0.0F};
    check_answer_fits(context, answer, result);
    append(context, answer, answer.prompt_tokens, example, result);
    const auto cut = std::span(answer.ids).subspan(example.ids.size());
    example.overflow.assign(cut.begin(), cut.begin() + std::min(cut.size(), example.ids.size()));
    return example;
  }

  // One example's prompt, with another's answer.
  Example mismatched(const Example& asking, const Example& answering) const {
    Example joined{.ids = asking.prompt, .prompt = asking.prompt};
    std::ranges::copy(std::span(answering.ids).subspan(answering.prompt.size()),
                      std::back_inserter(joined.ids));
    std::ranges::copy(answering.overflow, std::back_inserter(joined.ids));
    joined.ids.resize(std::min(std::ssize(joined.ids), settings().max_length));
    joined.labels = joined.ids;
    std::fill_n(joined.labels.begin(), joined.prompt.size(), data::kIgnoredLabel);
    return joined;
  }

  Figures figures() const override {
    const Answer answer(0);
    const Term good = target();
    const Term bad = 1 - good;
    const Term gain = beta_ * (answer.log_ratio - constant(kBaseline));
    return {{"loss",
             good * desirable_weight_ * sigmoid(-gain) + bad * undesirable_weight_ * sigmoid(gain)},
            {kBaseline, constant(kBaseline)},
            {"rewards/chosen", beta_ * answer.log_ratio, good},
            {"rewards/rejected", beta_ * answer.log_ratio, bad},
            {"logps/chosen", answer.logp, good},
            {"logps/rejected", answer.logp, bad},
            {kLogRatio, answer.log_ratio, 1, Figure::Kind::Unreported}};
  }

  double beta_;
  double desirable_weight_;
  double undesirable_weight_;
};

}  // namespace

ObjectiveRow kto() {
  return {
      .objective = "kto",
      .learning_rate = kPreferenceLearningRate,
      .least_batch_size = 2,  // An answer needs another's prompt.
      .shared_keys = "max_length prompt_format chat_template target_field label_field ref_adapter",
      .keys = {kBeta, kDesirableWeight, kUndesirableWeight},
      .make = kMakerOf<Kto>};
}

}  // namespace shardtune::objectives
