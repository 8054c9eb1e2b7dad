#pragma once
// The options that say how completions are rewarded.

#include <string>
#include <string_view>
#include <vector>

namespace shardtune::rewards {

// For the shared_keys of an objective that is rewarded.
inline constexpr std::string_view kKeys =
    "reward_funcs answer_field reward_pattern reward_command reward_model reward_weights "
    "reward_timeout";

struct Settings {
  std::vector<std::string> reward_funcs;
  std::string answer_field = "answer";
  std::string reward_pattern;
  std::vector<std::string> reward_command;
  std::string reward_model;
  std::vector<std::string> reward_weights;
  double reward_timeout = 300;
};

std::vector<std::string_view> built_in_names();

// Refuses settings that name no reward, or that do not fit each other.
void check(const Settings& settings);

}  // namespace shardtune::rewards
