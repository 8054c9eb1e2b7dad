#pragma once
// What the model wrote for some prompts, and what that earned.

#include <cstdint>
#include <string>
#include <vector>

#include "rewards/rewards.h"

namespace shardtune {

// A prompt and one completion of it.
struct Episode {
  int64_t row = 0;  // of its prompt, as in Example
  std::vector<int32_t> prompt;
  std::vector<int32_t> ids;  // with the token that ended it, if one did
  bool ended = false;
  std::string text;  // as the rewards saw it
  // Of each id, at the temperature: the sampler's, and the trainer's in the first step that took
  // the episode. The second are kept only if further steps follow.
  std::vector<float> sampled_log_probs;
  std::vector<float> first_log_probs;
};

struct Rollout {
  std::vector<Episode> episodes;  // a group for each prompt in turn
  std::vector<rewards::Reward> rewards;
};

// For a checkpoint. Every number reads back as it was.
std::string text_of(const Rollout& rollout);
Rollout rollout_from(const std::string& text);

}  // namespace shardtune
