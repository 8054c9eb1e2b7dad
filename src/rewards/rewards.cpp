#include "rewards/rewards.h"

#include <algorithm>

#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/readers/json.h"
#include "rewards/built_ins.h"

namespace shardtune::rewards {
namespace {

double weight_in(const std::string& text) {
  const std::optional<double> weight = data::number_in(text);
  if (!weight) refuse("reward_weights: {} is not a number", text);
  return *weight;
}

}  // namespace

void check(const Settings& settings) {
  // Only its first answer shows how many rewards a command has.
  const size_t known = settings.reward_funcs.size() + (settings.reward_model.empty() ? 0 : 1);
  const bool has_command = !settings.reward_command.empty();
  if (known == 0 && !has_command)
    refuse("there is no reward: set reward_funcs, reward_command or reward_model");
  check_built_ins(settings);
  for (const std::string& weight : settings.reward_weights) weight_in(weight);
  const size_t weights = settings.reward_weights.size();
  if (weights > 0 && (has_command ? weights <= known : weights != known)) {
    refuse(
        "reward_weights has {} numbers for {}{} rewards; give one for each of reward_funcs, then "
        "for each of reward_command's, then for reward_model",
        weights, has_command ? "at least " : "", has_command ? known + 1 : known);
  }
}

std::string columns_of(const data::Row& row, const data::Cell* prompt, const Settings& settings) {
  const data::Cell* answer = needs_answer(settings) ? &answer_in(row, settings) : nullptr;
  std::vector<std::string> members;
  for (const data::Cell& cell : row.cells) {
    if (&cell != answer && (&cell == prompt || settings.reward_command.empty())) continue;
    if (has_word("prompts completions completion_ids", cell.name))
      refuse("its column `{}` has the name of one of a reward's arguments; rename it", cell.name);
    cell.is_used = true;
    members.push_back(Json(cell.name).dump() + ":" + data::json_of(cell));
  }
  return "{" + join(members, ",") + "}";
}

std::string identity_of_columns(const Settings& settings) {
  return fmt::format("{} {} {}", join(settings.reward_funcs), settings.answer_field,
                     settings.reward_command.empty());
}

std::vector<std::string> names_of(std::span<const Reward> rewards) {
  std::vector<std::string> names;
  names.reserve(rewards.size());
  for (const Reward& reward : rewards) names.push_back(reward.name);
  return names;
}

void weigh(std::vector<Reward>& rewards, const Settings& settings) {
  const std::vector<std::string>& weights = settings.reward_weights;
  const std::vector<std::string> names = names_of(rewards);
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1)
      fail("two rewards are named {}; rename that of reward_command", name);
  }
  if (weights.empty()) return;
  if (weights.size() != rewards.size())
    fail("reward_weights has {} numbers, but the rewards are {}", weights.size(), join(names));
  for (size_t index = 0; index < rewards.size(); ++index)
    rewards[index].weight = weight_in(weights[index]);
}

Json scores_by_name(std::span<const Reward> rewards, size_t completion) {
  Json scores = Json::object();
  for (const Reward& reward : rewards) scores.set(reward.name, reward.scores[completion]);
  return scores;
}

Scores totals_of(std::span<const Reward> rewards) {
  Scores totals(rewards.empty() ? 0 : rewards.front().scores.size());
  for (const Reward& reward : rewards) {
    for (size_t index = 0; index < totals.size(); ++index) {
      if (const std::optional<double>& score = reward.scores[index])
        totals[index] = totals[index].value_or(0) + reward.weight * *score;
    }
  }
  return totals;
}

}  // namespace shardtune::rewards
