#pragma once
// What a reward is given and what it gives. setup/scorer.h asks all of a run's rewards.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "core/json.h"
#include "data/readers/row.h"
#include "rewards/settings.h"

namespace shardtune::rewards {

// The cells that the rewards read, as the text of a JSON object, to keep with the example. Call it
// once the prompt has been read: a command gets every cell but `prompt`, which may be null. Marks
// them as used, and refuses a row whose answer a built-in cannot read.
std::string columns_of(const data::Row& row, const data::Cell* prompt, const Settings& settings);
// All of the settings that columns_of depends on, for the cache of examples.
std::string identity_of_columns(const Settings& settings);

struct Completion {
  Json prompt;          // its text, or for a chat its list of messages; null if it has only ids
  std::string columns;  // from columns_of
  std::string text;     // without special tokens
  std::vector<int32_t> ids;
  std::vector<int32_t> prompt_ids;

  bool is_chat() const { return prompt.as<std::vector<Json>>().has_value(); }
};

// One for each completion: finite, or nothing where the reward does not apply.
using Scores = std::vector<std::optional<double>>;

struct Reward {
  std::string name;
  Scores scores;
  double weight = 1;

  auto fields() { return std::tie(name, scores, weight); }
};

std::vector<std::string> names_of(std::span<const Reward> rewards);
// Gives each reward its weight. Throws if two have one name, or reward_weights does not fit them.
void weigh(std::vector<Reward>& rewards, const Settings& settings);
// An object of what one completion has earned, without the weights.
Json scores_by_name(std::span<const Reward> rewards, size_t completion);
// Each completion's weighted sum, which is nothing only if no reward applies to it.
Scores totals_of(std::span<const Reward> rewards);

}  // namespace shardtune::rewards
