#include "rewards/command.h"

#include <cmath>
#include <limits>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/readers/json.h"

namespace shardtune::rewards {
namespace {

constexpr std::string_view kUnnamed = "command";
constexpr Child::Seconds kTimeToEnd{2};

Json completion_for(const Completion& completion) {
  if (!completion.is_chat()) return completion.text;
  return Json::array({Json{{"role", "assistant"}, {"content", completion.text}}});
}

Scores scores_in(const Json& list, const std::string& what, size_t count) {
  const std::optional<std::vector<Json>> items = list.as<std::vector<Json>>();
  if (!items) fail("{} is {}, not a list of numbers", what, data::excerpt(list.dump()));
  if (items->size() != count)
    fail("{} has {} values for {} completions", what, items->size(), count);
  Scores scores;
  for (const Json& item : *items) {
    const std::optional<double> score = scores.emplace_back(item.as<double>());
    // Advantages are formed from squares, and trained on in fp32.
    if (score ? std::abs(*score) > std::numeric_limits<float>::max() : item.dump() != "null")
      fail("{} holds {}, which is not a finite number or null", what, data::excerpt(item.dump()));
  }
  return scores;
}

}  // namespace

std::string question_about(std::span<const Completion> completions,
                           const std::set<std::string>& columns) {
  // The cells stay as they were written, so that a long integer keeps its digits.
  std::map<std::string, std::vector<std::string>> lists;
  for (const std::string& name : columns) lists.try_emplace(name, completions.size(), "null");
  for (size_t index = 0; index < completions.size(); ++index) {
    const auto put = [&](const std::string& name, std::string value) {
      lists.try_emplace(name, completions.size(), "null").first->second[index] = std::move(value);
    };
    const Completion& completion = completions[index];
    for (const data::Cell& cell : data::json_members(completion.columns))
      put(cell.name, data::json_of(cell));
    put("prompts", completion.prompt.dump());
    put("completions", completion_for(completion).dump());
    put("completion_ids", Json(completion.ids).dump());
  }
  std::vector<std::string> members;
  members.reserve(lists.size());
  for (const auto& [name, values] : lists)
    members.push_back(fmt::format("{}:[{}]", Json(name).dump(), join(values, ",")));
  std::string line = "{" + join(members, ",") + "}";
  std::erase_if(line, [](char c) { return c == '\n' || c == '\r'; });  // of an indented file
  return line + "\n";
}

std::vector<Reward> read_answer(std::string_view line, size_t count) {
  Json answer;
  try {
    answer = Json::parse(line, "its answer");
  } catch (const InputError&) {
    fail("it printed {}, which is not JSON with finite numbers; print all else to standard error",
         data::excerpt(line));
  }
  if (to_strict_json(line) != line)
    fail("its answer holds NaN or Infinity; give null where a reward does not apply");
  if (answer.members().empty())
    return {{std::string(kUnnamed), scores_in(answer, "its answer", count)}};
  std::vector<Reward> rewards;
  for (const auto& [name, list] : answer.members())
    rewards.push_back({name, scores_in(list, fmt::format("its reward `{}`", name), count)});
  return rewards;
}

Command::Command(const Settings& settings, std::set<std::string> columns)
    : title_(fmt::format("reward_command ({})", join(settings.reward_command, " "))),
      patience_(settings.reward_timeout),
      columns_(std::move(columns)) {
  try {
    child_.emplace(settings.reward_command, Child::Role::Answers);
  } catch (const std::runtime_error& error) {
    refuse("{}: {}", title_, error.what());
  }
}

Command::~Command() {
  try {
    if (child_) child_->finish(kTimeToEnd);
  } catch (const std::exception& error) {
    log::debug("{}: {}", title_, error.what());  // It has given all that was asked of it.
  }
}

std::vector<Reward> Command::ask(std::span<const Completion> completions,
                                 const std::function<void()>& while_waiting) {
  if (!child_) fail("{}: it has failed before", title_);
  try {
    return read_answer(child_->ask(question_about(completions, columns_), patience_, while_waiting),
                       completions.size());
  } catch (const std::runtime_error& error) {
    child_.reset();
    fail("{}: {}{}", title_, error.what(),
         dynamic_cast<const Child::Late*>(&error) != nullptr ? " (reward_timeout)" : "");
  }
}

}  // namespace shardtune::rewards
