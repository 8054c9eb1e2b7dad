#include "infer/rollouts.h"

#include <algorithm>

#include "core/math.h"
#include "core/text.h"
#include "infer/sampling.h"
#include "parallel/by_example.h"
#include "setup/batches.h"

namespace shardtune {
namespace {

// More gain little speed. The planner takes fewer if their cache does not fit.
constexpr int64_t kMostSequencesAtOnce = 256;
// Outside training. A reward is asked about as many at a time, since its time limit is for one
// call.
constexpr int64_t kUsualGroupsAtOnce = 4;

int64_t longest_prompt_in(const Setup& setup) {
  const int64_t found =
      std::max(setup.data.train.longest_of_whole(), setup.data.validation.longest_of_whole());
  return found > 0 ? found : setup.objective->sampled()->longest_prompt();
}

int64_t completions_at_once(const Setup& setup) {
  const int64_t group = setup.objective->sampled()->samples_per_prompt();
  return round_up(setup.options.batch.global_batch_size.value_or(kUsualGroupsAtOnce * group),
                  group);
}

// A command's rewards have no names until it has answered.
void check_best_metric_is_earned(const std::string& metric,
                                 const std::vector<rewards::Reward>& rewards) {
  if (!metric.starts_with("eval_rewards/")) return;
  std::vector<std::string> names;
  names.reserve(rewards.size());
  for (const rewards::Reward& reward : rewards)
    names.push_back(fmt::format("eval_rewards/{}/mean", reward.name));
  if (!is_among(names, metric))
    refuse("metric_for_best_model: {} is never measured; the rewards give {}", metric, join(names));
}

}  // namespace

Workload with_rollouts(Workload workload, const Setup& setup) {
  const SampledObjective* objective = setup.objective->sampled();
  if (objective == nullptr) return workload;
  SamplingRoom room{.samples = objective->samples_per_prompt(),
                    .prompt_length = longest_prompt_in(setup),
                    .new_tokens = objective->new_tokens_after(1),
                    .tempered_log_probs = true};
  if (workload.training) {
    const BatchSettings& batch = setup.options.batch;
    const int64_t of_a_rank = batch.per_device_train_batch_size * batch.gradient_accumulation_steps;
    room.sequences = std::min({completions_at_once(setup), of_a_rank, kMostSequencesAtOnce});
  } else {
    room.sequences =
        setup.options.batch.per_device_eval_batch_size.value_or(kUsualGroupsAtOnce * room.samples);
  }
  return with_sampling(workload, setup, room);
}

Rollouts::Rollouts(Runner& runner)
    : runner_(runner),
      objective_(*runner.objective().sampled()),
      tokenizer_(tokenizer_of(runner.setup())) {
  const rewards::Settings& rewards = runner.setup().options.goal.rewards;
  if (!rewards.reward_funcs.empty() || !rewards.reward_command.empty() ||
      !rewards.reward_model.empty())
    scorer_.emplace(runner);
}

std::optional<Rollout> Rollouts::draw(const data::Dataset& dataset,
                                      std::span<const int64_t> indices, int64_t step,
                                      const std::function<bool()>& interrupted) {
  const Setup& setup = runner_.setup();
  const World& world = runner_.world();
  const int64_t group = objective_.samples_per_prompt();
  std::vector<data::Example> prompts;
  for (const int64_t index : indices) prompts.push_back(dataset[index]);

  SampleRequest request{.stop = stop_strings_of(setup, tokenizer(), Specials::Without),
                        .interrupted = interrupted,
                        .on_pass = [&](const MicroBatch&) { runner_.job().progress(); }};
  if (!setup.data.train.empty() || !setup.data.validation.empty())
    request.end_ids = end_ids_of(setup, dataset, tokenizer());
  // Ranks share out completions and not prompts, of which there may be too few.
  const int64_t count = std::ssize(prompts) * group;
  const int ranks = runner_.engine().plan().request.world_size;
  const int64_t first = ceil_div(count * world.rank(), ranks);
  for (int64_t place = first; place < ceil_div(count * (world.rank() + 1), ranks); ++place) {
    const std::vector<int32_t>& ids = prompts[place / group].ids;
    if (place == first || place % group == 0)
      request.prompts.push_back({ids, objective_.new_tokens_after(std::ssize(ids))});
    request.prompts.back().keys.push_back(
        sample_key(setup.options.batch.seed, step, place / group, place % group));
  }
  std::optional<Completions> sampled = sample_completions(runner_.engine(), world, request);
  if (!sampled) return std::nullopt;

  std::map<int64_t, Completion> own;
  for (std::vector<Completion>& of_prompt : *sampled) {
    for (Completion& completion : of_prompt) own.emplace(first + own.size(), std::move(completion));
  }
  // Where one process plays a rank of many, the others' completions are copies of its own. Each
  // begins differently, or training would compute them once.
  for (int64_t place = std::ssize(own); ranks > world.size() && place < count; ++place) {
    Completion& copy = own[place] = own[0];
    const size_t room = objective_.new_tokens_after(std::ssize(prompts[place / group].ids));
    copy.ids.resize(std::min(copy.ids.size(), room));
    copy.ids[0] = static_cast<int32_t>(place % setup.model.facts().vocabulary);
  }
  Rollout rollout;
  for (const Completion& completion : gather_by_example(world, own, count)) {
    const data::Example& prompt = prompts[rollout.episodes.size() / group];
    const std::string text =
        tokenizer_ ? tokenizer_->decode(completion.without_end_token(), Specials::Without) : "";
    rollout.episodes.push_back({prompt.row, prompt.ids, completion.ids, completion.ended(),
                                std::string(request.stop.cut(text)), completion.log_probs});
  }
  rollout.rewards = score(prompts, rollout.episodes);
  check_best_metric_is_earned(setup.options.run.metric_for_best_model, rollout.rewards);
  return rollout;
}

std::vector<rewards::Reward> Rollouts::score(const std::vector<data::Example>& prompts,
                                             const std::vector<Episode>& episodes) {
  const int64_t group = objective_.samples_per_prompt();
  if (!scorer_) {
    rewards::Reward by_place{"place"};
    for (int64_t at = 0; at < std::ssize(episodes); ++at) by_place.scores.emplace_back(at % group);
    return {by_place};
  }
  std::vector<rewards::Reward> all;
  const int64_t at_once = completions_at_once(runner_.setup());
  for (int64_t first = 0; first < std::ssize(episodes); first += at_once) {
    std::vector<rewards::Completion> asked;
    for (int64_t at = first; at < std::min(first + at_once, std::ssize(episodes)); ++at) {
      const data::Example& prompt = prompts[at / group];
      asked.push_back(
          {prompt.prompt_json.empty() ? Json() : Json::parse(prompt.prompt_json, "a prompt"),
           prompt.columns_json, episodes[at].text, episodes[at].ids, prompt.ids});
    }
    const std::vector<rewards::Reward> more = scorer_->score(asked);
    if (first == 0) all = more;
    for (size_t i = 0; first > 0 && i < all.size(); ++i)
      std::ranges::copy(more[i].scores, std::back_inserter(all[i].scores));
  }
  return all;
}

std::unique_ptr<Rollouts> rollouts_for(Runner& runner) {
  return runner.objective().sampled() != nullptr ? std::make_unique<Rollouts>(runner) : nullptr;
}

}  // namespace shardtune
