#include "objectives/preference/pair_objective.h"

#include <algorithm>

#include "objectives/preview.h"

namespace shardtune::objectives {
namespace {

constexpr const char* kPairsPerLabel = "pairs per chosen label";

}  // namespace

const Key kBeta{"beta",
                "What log-probabilities are scaled by to make rewards. A higher one holds the "
                "model nearer its reference.",
                "0.1", kPositive};
const Key kLabelSmoothing{"label_smoothing",
                          "The share of pairs that are taken to be labelled the wrong way round.",
                          "0",
                          {.low = 0, .high = 0.5, .excludes_high = true}};
const Key kSftWeight{"sft_weight", "Adds this much of the chosen answers' mean loss per token.",
                     "0", kNotNegative};

void PairObjective::encode(const data::Context& context, const data::Row& row,
                           data::Encoded& result) const {
  std::vector<Answered> sides = read_pair(context, row, result);
  // A token across the end of the prompt may differ between the sides, and is then the answer's.
  const int64_t prompt_tokens = std::min(sides[0].prompt_tokens, sides[1].prompt_tokens);
  for (Answered& side : sides) {
    side.prompt_tokens = prompt_tokens;
    check_answer_fits(context, side, result);
    append(context, side, &side == sides.data() && labels_prompt() ? 0 : prompt_tokens,
           result.example, result);
  }
  const std::vector<data::Sequence> cut = result.example.sequences();
  if (std::ranges::equal(cut.front().ids, cut.back().ids)) note_equal_sides(result);
}

Constants PairObjective::survey(const Examples& examples, const Measure& /*measure*/) const {
  int64_t labels = 0;
  for (int64_t index = 0; index < examples.count; ++index) {
    const data::Example example = examples.at(index);
    labels += std::ranges::count_if(example.sequences()[0].labels.subspan(1),
                                    [](int32_t label) { return label != data::kIgnoredLabel; });
  }
  return {{kPairsPerLabel, static_cast<float>(examples.count) / static_cast<float>(labels)}};
}

Term PairObjective::chosen_nll() const { return chosen_.label_loss * constant(kPairsPerLabel); }

Figures PairObjective::with_rewards(const Term& loss, const Term& chosen, const Term& rejected,
                                    const Term& chosen_logp, const Term& rejected_logp) {
  return {{"loss", loss},
          {"rewards/chosen", chosen},
          {"rewards/rejected", rejected},
          {"rewards/accuracies", is_positive(chosen - rejected)},
          {"rewards/margins", chosen - rejected},
          {"logps/chosen", chosen_logp},
          {"logps/rejected", rejected_logp}};
}

Term PairObjective::smoothed_logistic(const Term& margin, double smoothing) {
  return -(1 - smoothing) * log_sigmoid(margin) - smoothing * log_sigmoid(-margin);
}

std::string PairObjective::show(const data::Example& example, const Printer& printer) const {
  const std::vector<data::Sequence> sides = example.sequences();
  return fmt::format("chosen:\n{}\nrejected:\n{}", printer.marked_runs(sides[0]),
                     printer.marked_runs(sides[1]));
}

Json PairObjective::to_json(const data::Example& example) const {
  const std::vector<data::Sequence> sides = example.sequences();
  return {{"prompt_ids", example.prompt},
          {"chosen_ids", Json::array(sides[0].ids.subspan(example.prompt.size()))},
          {"rejected_ids", Json::array(sides[1].ids.subspan(example.prompt.size()))}};
}

}  // namespace shardtune::objectives
