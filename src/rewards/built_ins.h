#pragma once
// The rewards that reward_funcs names. Each gives 1 or 0.

#include "rewards/rewards.h"

namespace shardtune::rewards {

void check_built_ins(const Settings& settings);

// Whether one of them compares a completion with the row's answer.
bool needs_answer(const Settings& settings);
// Refuses a row whose answer they cannot read. A null answer is one to which they do not apply.
const data::Cell& answer_in(const data::Row& row, const Settings& settings);

std::vector<Reward> ask_built_ins(std::span<const Completion> completions,
                                  const Settings& settings);

}  // namespace shardtune::rewards
