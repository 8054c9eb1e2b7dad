#include "objectives/sampled/rollout.h"

namespace shardtune {
namespace {

template <typename T, typename Stored>
std::vector<T> list_in(const JsonObject& object, std::string_view key) {
  const auto stored = object.get<std::vector<Stored>>(key);
  return {stored.begin(), stored.end()};
}

std::vector<double> widened(const std::vector<float>& values) {
  return {values.begin(), values.end()};
}

}  // namespace

std::string text_of(const Rollout& rollout) {
  Json episodes = Json::array();
  for (const Episode& episode : rollout.episodes) {
    episodes.push_back({{"row", episode.row},
                        {"prompt", episode.prompt},
                        {"ids", episode.ids},
                        {"ended", episode.ended},
                        {"text", episode.text},
                        {"sampled_log_probs", widened(episode.sampled_log_probs)},
                        {"first_log_probs", widened(episode.first_log_probs)}});
  }
  Json rewards = Json::array();
  for (const auto& [name, scores, weight] : rollout.rewards)
    rewards.push_back({{"name", name}, {"scores", scores}, {"weight", weight}});
  return Json{{"episodes", episodes}, {"rewards", rewards}}.dump();
}

Rollout rollout_from(const std::string& text) {
  const JsonObject json = JsonObject::parse(text, "the checkpoint's completions");
  Rollout rollout;
  for (const JsonObject& episode : json.get<std::vector<JsonObject>>("episodes")) {
    rollout.episodes.push_back(
        {episode.get<int64_t>("row"), list_in<int32_t, int64_t>(episode, "prompt"),
         list_in<int32_t, int64_t>(episode, "ids"), episode.get<bool>("ended"),
         episode.get<std::string>("text"), list_in<float, double>(episode, "sampled_log_probs"),
         list_in<float, double>(episode, "first_log_probs")});
  }
  for (const JsonObject& reward : json.get<std::vector<JsonObject>>("rewards")) {
    rewards::Scores scores;
    for (const Json& score : reward.get<std::vector<Json>>("scores"))
      scores.push_back(score.as<double>());
    rollout.rewards.push_back(
        {reward.get<std::string>("name"), scores, reward.get<double>("weight")});
  }
  return rollout;
}

}  // namespace shardtune
