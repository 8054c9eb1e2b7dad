#include "train/feed.h"

#include <chrono>

#include "setup/batches.h"

namespace shardtune {
namespace {

// How many rollouts in a row may have no signal before a warning: from the start, and once the run
// has had some, when a few such are a sign of success.
constexpr int64_t kIdleAtFirst = 4;
constexpr int64_t kIdleLater = 50;

class SampledFeed final : public Feed {
 public:
  SampledFeed(const Setup& setup, const data::Dataset& dataset, const data::Order& order,
              Rollouts& rollouts)
      : Feed(*setup.objective, dataset, order),
        objective_(*setup.objective->sampled()),
        rollouts_(rollouts),
        balances_experts_(setup.options.model.router_aux_loss_coef > 0) {}

  std::optional<GlobalBatch> batch(int64_t index, Coverage coverage,
                                   const std::function<bool()>& interrupted) override {
    const auto began = std::chrono::steady_clock::now();
    const bool is_new = first_index_ != first_of(index);
    if (is_new) {
      std::optional<Rollout> drawn =
          rollouts_.draw(dataset(), data::indices_in(order().items_of_step(index)),
                         first_of(index) + 1, interrupted);
      if (!drawn) return std::nullopt;
      rollout_ = *std::move(drawn);
      first_index_ = first_of(index);
    }
    // The balance loss has a gradient on any example.
    lesson_ = objective_.lesson_of(rollout_, balances_experts_ ? Coverage::Whole : coverage);
    had_signal_ = had_signal_ || lesson_.has_signal;
    if (is_new) idle_rollouts_ = lesson_.has_signal ? 0 : idle_rollouts_ + 1;

    GlobalBatch batch{.examples = Examples::of(lesson_.examples, objective_),
                      .terms = lesson_.terms,
                      // In a later step every ratio may be clipped.
                      .expects_gradient = lesson_.has_signal && index == first_of(index)};
    for (const int64_t example : lesson_.to_run) batch.items.push_back({example});
    for (const data::Example& example : lesson_.examples) batch.tokens += std::ssize(example.ids);
    batch.sampling_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    return batch;
  }

  bool needs_results() const override { return true; }

  void digest(StepResult& result) override {
    objective_.remember(result.tally, rollout_);
    result.tally.merge(lesson_.tally);
  }

  std::string completions(int64_t step) const override {
    const Tokenizer* tokenizer = rollouts_.tokenizer();
    const rewards::Scores totals = rewards::totals_of(rollout_.rewards);
    std::string lines;
    for (size_t at = 0; at < rollout_.episodes.size(); ++at) {
      const Episode& episode = rollout_.episodes[at];
      const bool has_text = tokenizer != nullptr;
      const Json row = {
          {"step", step},
          {"index", episode.row},
          {"prompt",
           has_text ? Json(tokenizer->decode(episode.prompt, Specials::Without)) : Json()},
          {"completion", has_text ? Json(episode.text) : Json()},
          {"completion_ids", episode.ids},
          {"truncated", !episode.ended},
          {"rewards", rewards::scores_by_name(rollout_.rewards, at)},
          {"reward", totals[at]},
          {"advantage", lesson_.examples[at].target}};
      lines += row.dump(Json::Style::Spaced) + "\n";
    }
    return lines;
  }

  std::optional<std::string> take_warning(bool is_last) override {
    const int64_t allowed = had_signal_ ? kIdleLater : is_last ? 1 : kIdleAtFirst;
    if (idle_rollouts_ < allowed || std::exchange(has_warned_, true)) return std::nullopt;
    return fmt::format("{} has had no signal, so the rewards teach the model nothing: {}",
                       idle_rollouts_ == 1
                           ? "the batch"
                           : fmt::format("each of the last {} batches", idle_rollouts_),
                       cause_of_idleness());
  }

  std::string state_before(int64_t index) const override {
    return first_index_ == first_of(index) ? text_of(rollout_) : "";
  }

  void resume(int64_t index, const std::string& state) override {
    had_signal_ = index >= kIdleAtFirst * objective_.steps_per_rollout();  // or it has warned
    if (state.empty()) return;
    Rollout saved = rollout_from(state);
    // A run that branches with other batch sizes draws its own.
    const int64_t prompts = std::ssize(order().items_of_step(index));
    if (index == first_of(index) ||
        std::ssize(saved.episodes) != prompts * objective_.samples_per_prompt())
      return;
    rollout_ = std::move(saved);
    first_index_ = first_of(index);
  }

 private:
  int64_t first_of(int64_t index) const { return index - index % objective_.steps_per_rollout(); }

  std::string_view cause_of_idleness() const {
    if (std::ranges::none_of(rewards::totals_of(rollout_.rewards),
                             [](const auto& total) { return total.has_value(); }))
      return "every reward is null";
    if (std::ranges::none_of(rollout_.episodes, &Episode::ended)) {
      return "no completion ends within max_completion_length, and the rewards prefer none that is "
             "trained on. Read completions.jsonl, and raise that limit if they need more room";
    }
    return "every prompt's completions earn the same reward. Read completions.jsonl; the task may "
           "be too hard or too easy, or a reward may not read the answers as they are written";
  }

  const SampledObjective& objective_;
  Rollouts& rollouts_;
  bool balances_experts_;
  std::optional<int64_t> first_index_;  // of the steps that `rollout_` is for
  Rollout rollout_;
  Lesson lesson_;
  int64_t idle_rollouts_ = 0;  // in a row
  bool had_signal_ = false;
  bool has_warned_ = false;
};

}  // namespace

std::optional<GlobalBatch> Feed::batch(int64_t index, Coverage /*coverage*/,
                                       const std::function<bool()>& /*interrupted*/) {
  GlobalBatch batch{Examples::of(dataset_), order_.items_of_step(index)};
  const Bucket sizes = sizes_of(batch.examples, data::indices_in(batch.items));
  batch.terms = objective_.terms_of(sizes);
  batch.tokens = work_of(sizes);
  return batch;
}

std::unique_ptr<Feed> make_feed(const Setup& setup, const data::Dataset& dataset,
                                const data::Order& order, Rollouts* rollouts) {
  if (rollouts == nullptr) return std::make_unique<Feed>(*setup.objective, dataset, order);
  return std::make_unique<SampledFeed>(setup, dataset, order, *rollouts);
}

}  // namespace shardtune
