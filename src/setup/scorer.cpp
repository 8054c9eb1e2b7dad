#include "setup/scorer.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/readers/json.h"
#include "rewards/built_ins.h"
#include "rewards/command.h"
#include "runtime/job/control/signals.h"
#include "setup/reward_model.h"

namespace shardtune {
namespace {

using rewards::Reward;

// After a stop signal, a command has this long to answer before the run is saved without its step.
constexpr std::chrono::seconds kGraceAfterStop{2};

bool stop_was_asked() { return !control::StopSignals::received().empty(); }

// A function that takes a column by name needs it even where no row of a batch has it.
std::vector<std::string> columns_in_any_row(const Setup& setup, Job& job) {
  std::set<std::string> names;
  for (const data::Dataset* dataset : {&setup.data.train, &setup.data.validation}) {
    for (int64_t index = 0; index < dataset->size(); ++index) {
      const data::Example example = (*dataset)[index];
      for (const data::Cell& cell : data::json_members(example.columns_json))
        names.insert(cell.name);
      job.progress();
    }
  }
  return {names.begin(), names.end()};
}

// What one rank makes of its completions.
struct ScoredShare {
  std::vector<Reward> rewards;  // none if it has no completions
  std::string error;
  bool stop_was_asked = false;

  auto fields() { return std::tie(rewards, error, stop_was_asked); }
};

}  // namespace

struct Scorer::State {
  ScoredShare score_share(std::span<const rewards::Completion> completions);
  std::vector<Reward> join_shares(const std::vector<ScoredShare>& shares);

  Job& job;
  const rewards::Settings& settings;
  std::optional<rewards::Command> command;
  std::optional<RewardModel> model;
  std::vector<std::string> names;  // as the first answer had them, without the model's
};

ScoredShare Scorer::State::score_share(std::span<const rewards::Completion> completions) {
  using Clock = std::chrono::steady_clock;
  const auto while_waiting = [&, last_calm = Clock::now()]() mutable {
    job.progress();
    if (!stop_was_asked()) last_calm = Clock::now();
    if (Clock::now() - last_calm > kGraceAfterStop)
      fail("it had not answered when the job stopped");
  };
  ScoredShare share;
  try {
    if (!completions.empty()) share.rewards = rewards::ask_built_ins(completions, settings);
    if (!completions.empty() && command)
      std::ranges::move(command->ask(completions, while_waiting),
                        std::back_inserter(share.rewards));
  } catch (const std::runtime_error& error) {
    share.error = error.what();
  }
  share.stop_was_asked = stop_was_asked();
  return share;
}

std::vector<Reward> Scorer::State::join_shares(const std::vector<ScoredShare>& shares) {
  for (const ScoredShare& share : shares) {
    if (!share.error.empty()) fail("{}", share.error);
  }
  std::vector<Reward> all;
  for (const ScoredShare& share : shares) {
    if (share.rewards.empty()) continue;
    const std::vector<std::string> given = names_of(share.rewards);
    if (names.empty()) names = given;
    if (command && !std::ranges::is_permutation(given, names))
      fail("{}: the rewards were {}, and now are {}", command->title(), join(names), join(given));
    all.resize(names.size());
    for (size_t index = 0; index < names.size(); ++index) {
      all[index].name = names[index];
      std::ranges::copy(std::ranges::find(share.rewards, names[index], &Reward::name)->scores,
                        std::back_inserter(all[index].scores));
    }
  }
  return all;
}

Scorer::Scorer(Runner& runner)
    : state_(new State{runner.job(), runner.setup().options.goal.rewards}) {
  rewards::check(state_->settings);
  if (!state_->settings.reward_command.empty()) {
    Job& job = runner.job();
    const auto columns = job.on_root([&] { return columns_in_any_row(runner.setup(), job); });
    state_->command.emplace(state_->settings, std::set(columns.begin(), columns.end()));
  }
  if (!runner.setup().reward_model) return;
  log::info("loading the reward model, {}", state_->settings.reward_model);
  state_->model.emplace(runner);
}

Scorer::~Scorer() = default;

std::vector<Reward> Scorer::score(std::span<const rewards::Completion> completions) {
  if (completions.empty()) return {};
  const World& world = state_->job.world();
  const auto start_of = [&](size_t rank) { return completions.size() * rank / world.size(); };
  const size_t first = start_of(world.rank());
  const std::vector<ScoredShare> shares = world.all_gather(
      state_->score_share(completions.subspan(first, start_of(world.rank() + 1) - first)));
  try {
    std::vector<Reward> all = state_->join_shares(shares);
    if (state_->model) all.push_back(state_->model->score(completions));
    rewards::weigh(all, state_->settings);
    return all;
  } catch (const std::runtime_error& error) {
    throw RewardError(error.what(), std::ranges::any_of(shares, &ScoredShare::stop_was_asked));
  }
}

}  // namespace shardtune
