#pragma once
// A user's program that scores completions: a line of JSON in, and a line of JSON out.

#include <functional>
#include <set>

#include "core/child.h"
#include "rewards/rewards.h"

namespace shardtune::rewards {

// A line with what a TRL reward function is given: `prompts`, `completions`, `completion_ids`, and
// a list for each other column, of these completions or in `columns`.
std::string question_about(std::span<const Completion> completions,
                           const std::set<std::string>& columns = {});
// A list of `count` numbers or nulls, or an object of such lists by name. Throws for all else.
std::vector<Reward> read_answer(std::string_view line, size_t count);

// Every error names the command.
class Command {
 public:
  // Refuses a program that cannot start. Every question has `columns`, whichever rows it is about.
  explicit Command(const Settings& settings, std::set<std::string> columns = {});
  // Gives it a moment to end by itself.
  ~Command();

  // See Child::ask.
  std::vector<Reward> ask(std::span<const Completion> completions,
                          const std::function<void()>& while_waiting);
  const std::string& title() const { return title_; }

 private:
  std::string title_;
  Child::Seconds patience_;
  std::set<std::string> columns_;
  std::optional<Child> child_;  // Nothing once it has failed.
};

}  // namespace shardtune::rewards
