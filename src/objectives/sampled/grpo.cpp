// Group relative policy optimization. Each token of a completion is made likelier by how much more
// that earned than the prompt's other completions, within a clipped ratio to the model that wrote
// it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "objectives/preference/pair_objective.h"
#include "objectives/programs.h"
#include "objectives/sampled/advantages.h"
#include "objectives/sampled/sampled_objective.h"

namespace shardtune::objectives {
namespace {

// What the sum of the tokens' costs is divided by.
enum class Divisor : uint8_t { AllTokens, OwnLength, LongestLength };
const Choices<Divisor> kDivisors{{"dapo", Divisor::AllTokens},
                                 {"grpo", Divisor::OwnLength},
                                 {"dr_grpo", Divisor::LongestLength}};
const Choices<RewardScale> kScales{
    {"group", RewardScale::Group}, {"batch", RewardScale::Batch}, {"none", RewardScale::None}};
const Choices<bool> kLevels{{"token", false}, {"sequence", true}};
const Choices<bool> kSwitch{{"false", false}, {"true", true}};

const Key kKlWeight{"beta", "the weight of the KL divergence from the reference model.", "0",
                    kNotNegative};
const Key kDivisor{.name = "loss_type",
                   .meaning =
                       "the tokens' costs are divided by their count (`dapo`), by each "
                       "completion's length (`grpo`) or by the most that there could be "
                       "(`dr_grpo`).",
                   .by_default = "dapo",
                   .choices = words_of(kDivisors)};
const Key kEpsilon{"epsilon", "How far below 1 a probability's ratio to its old value is clipped.",
                   "0.2", kNotNegative};
const Key kEpsilonHigh{"epsilon_high", "The same above 1, if that is not `epsilon`.", "",
                       kNotNegative};
const Key kScaleRewards{.name = "scale_rewards",
                        .meaning = "Whose standard deviation divides the advantages.",
                        .by_default = "group",
                        .choices = words_of(kScales)};
const Key kMaskTruncated{.name = "mask_truncated_completions",
                         .meaning = "Do not train on completions that were cut short.",
                         .by_default = "false",
                         .choices = words_of(kSwitch)};
const Key kLevel{.name = "importance_sampling_level",
                 .meaning = "Whether each token has its own ratio, or its completion's mean one.",
                 .by_default = "token",
                 .choices = words_of(kLevels)};

// What the host says of each token, in Example::numbers. The old numbers are 0 unless kHasOld is 1.
enum Given : uint8_t {
  kAdvantage,
  kLength,
  kHasOld,
  kOldLogProb,
  kOldMeanLogProb,
  kSampledLogProb,
  kIsOfWholeBatch,
  kGivenCount,
};
// What the graph hands back for each.
enum Found : uint8_t { kCost, kLogProb, kTokenEntropy, kKl, kIsLow, kIsHigh, kGap, kFoundCount };

constexpr const char* kGivenOperand = "given";
constexpr const char* kLossOperand = "losses";
constexpr const char* kSumOperand = "completion's losses";
constexpr const char* kDetailsOperand = "details";
constexpr const char* kReferenceOperand = "reference losses";
constexpr const char* kEpisodeColumn = "episode";  // for each segment

constexpr const char* kCosts = "costs";
constexpr const char* kTerms = "terms";
constexpr const char* kGapName = "sampling/sampling_logp_difference";
constexpr std::array kClipNames = {"clip_ratio/low_mean", "clip_ratio/high_mean",
                                   "clip_ratio/region_mean"};

Term given(Given column) { return Term::operand(kGivenOperand, 0, column); }

// In the first step on a rollout the old model is this one, so no further pass is needed.
Term old_value(const Term& now, Given kept) {
  return given(kept) + (1 - given(kHasOld)) * detached(now);
}

std::string log_probs_name(int64_t episode) { return fmt::format("log-probabilities {}", episode); }

class Grpo final : public SampledObjective {
 public:
  explicit Grpo(const Brief& brief)
      : SampledObjective(brief),
        divisor_(brief.choice(kDivisor, kDivisors)),
        scale_(brief.choice(kScaleRewards, kScales)),
        masks_truncated_(brief.choice(kMaskTruncated, kSwitch)),
        has_one_ratio_(brief.choice(kLevel, kLevels)),
        beta_(*brief.number(kKlWeight)),
        epsilon_(*brief.number(kEpsilon)),
        epsilon_high_(brief.number(kEpsilonHigh).value_or(epsilon_)) {
    if (brief.temperature <= 0)
      refuse("{} needs a temperature above 0, so that completions differ", row().title());
  }

  bool has_reference() const override { return beta_ > 0; }

  int64_t terms_of(const Bucket& sizes) const override {
    if (divisor_ == Divisor::AllTokens) return sizes.labels;
    return sizes.segments * (divisor_ == Divisor::OwnLength ? 1 : max_new_tokens());
  }

  Lesson lesson_of(const Rollout& rollout, Coverage coverage) const override {
    Lesson lesson;
    const std::vector<double> advantages =
        advantages_of(rollout, samples_per_prompt(), scale_, lesson.tally);
    Bucket scored{.segments = std::ssize(rollout.episodes)};
    bool is_whole = true;
    for (int64_t index = 0; index < scored.segments; ++index) {
      const Episode& episode = rollout.episodes[index];
      const bool is_masked = masks_truncated_ && !episode.ended;
      const bool is_idle = has_no_gradient(advantages[index]) && coverage == Coverage::Gradient;
      const int64_t labels = is_masked ? 0 : std::ssize(episode.ids);
      scored.labels += labels;
      lesson.has_signal =
          lesson.has_signal || (!is_masked && advantages[index] != 0 && has_rival(rollout, index));
      is_whole = is_whole && (is_masked || !is_idle);
      if (is_masked || is_idle) {
        count_clips(0, 0, labels, lesson.tally);
      } else {
        lesson.to_run.push_back(index);
      }
    }
    for (int64_t index = 0; index < scored.segments; ++index)
      lesson.examples.push_back(annotated(rollout.episodes[index], advantages[index], is_whole));
    lesson.terms = std::max<int64_t>(terms_of(scored), 1);
    lesson.tally.add(kTerms, static_cast<double>(lesson.terms));
    return lesson;
  }

  void collate(const data::Example& example, Collator& batch) const override {
    batch.add_sequence({example.ids, example.labels}, Predicts::Own);
    batch.add_to_column(kGivenOperand, example.numbers);
    batch.add_to_column(kEpisodeColumn, static_cast<float>(batch.index()));
  }

  void build(const Network& network) const override {
    const Scope& g = network.scope();
    const auto scores_of = [&](HeadInput head, bool with_details) {
      head.options.temperature = static_cast<float>(brief().temperature);
      return g.head_scores(head, LossKind::CrossEntropy, with_details);
    };
    std::map<std::string, Value> operands;
    if (has_reference()) {
      operands[kReferenceOperand] = network.run_reference(
          [&](const HeadInput& head) { return scores_of(head, false).losses; });
    }
    const HeadOutputs scores = scores_of(network.run(), true);
    operands[kLossOperand] = scores.losses;
    operands[kDetailsOperand] = scores.details;
    operands[kGivenOperand] = g.column(kGivenOperand, Axis::Labels, kGivenCount);
    if (has_one_ratio_) operands[kSumOperand] = g.sum_within_segments(scores.losses);
    g.result(results::kFigures, g.label_loss(token_terms(), [&](const std::string& name) {
      return operands.at(name);
    }));
  }

  void count(const MicroBatch& batch, const Results& results, Tally& tally) const override {
    if (batch.labels.empty()) return;
    std::span<const float> given = batch.columns.at(kGivenOperand);
    std::span<const float> found = results.get<float>(results::kFigures);
    for (const float episode : batch.columns.at(kEpisodeColumn)) {
      const int64_t length = std::llround(given[kLength]);
      count_episode(std::llround(episode), given, found.first(length * kFoundCount), tally);
      given = given.subspan(length * kGivenCount);
      found = found.subspan(length * kFoundCount);
    }
  }

  void remember(Tally& tally, Rollout& rollout) const override {
    for (int64_t index = 0; index < std::ssize(rollout.episodes); ++index) {
      const auto entry = tally.lists.extract(log_probs_name(index));
      if (entry && std::ranges::all_of(entry.mapped(), [](float x) { return std::isfinite(x); }))
        rollout.episodes[index].first_log_probs = entry.mapped();
    }
  }

  Metrics metrics(const Tally& tally) const override {
    Metrics all = {{"loss", tally.figure(kCosts).sum / tally.figure(kTerms).sum}};
    std::ranges::copy(rollout_metrics(tally), std::back_inserter(all));
    all.emplace_back("entropy", tally.figure("entropy").mean());
    if (has_reference() || tally.figures.empty()) all.emplace_back("kl", tally.figure("kl").mean());
    for (const char* name : kClipNames) all.emplace_back(name, tally.figure(name).mean());
    const Tally::Figure gap = tally.figure(kGapName);
    all.emplace_back(fmt::format("{}/mean", kGapName), gap.mean());
    all.emplace_back(fmt::format("{}/max", kGapName), gap.weight > 0 ? gap.most : NAN);
    return all;
  }

  bool is_detail(std::string_view metric) const override {
    return metric.find('/') != std::string_view::npos &&
           !metric.ends_with("completions/mean_length") &&
           !metric.ends_with("completions/clipped_ratio");
  }

 private:
  bool has_no_gradient(double advantage) const { return advantage == 0 && beta_ == 0; }

  // Where a group is one text many times over, its gradients cancel whatever the rewards.
  bool has_rival(const Rollout& rollout, int64_t index) const {
    const auto group = std::span(rollout.episodes)
                           .subspan(index - index % samples_per_prompt(), samples_per_prompt());
    return std::ranges::any_of(
        group, [&](const Episode& other) { return other.ids != rollout.episodes[index].ids; });
  }

  // In the order of Found.
  std::vector<Term> token_terms() const {
    const Term advantage = given(kAdvantage);
    const Term log_prob = -Term::operand(kLossOperand);
    const Term old_log_prob = old_value(log_prob, kOldLogProb);
    const Term token_ratio = exp(log_prob - old_log_prob);
    const Term mean_log_prob = -Term::operand(kSumOperand) / given(kLength);
    const Term ratio = has_one_ratio_
                           ? exp(mean_log_prob - old_value(mean_log_prob, kOldMeanLogProb))
                           : token_ratio;
    const Term clipped = min(max(ratio, 1 - epsilon_), 1 + epsilon_high_);

    const Term drift = -Term::operand(kReferenceOperand) - log_prob;
    const Term kl = has_reference() ? (exp(drift) - drift - 1) * token_ratio : 0;
    const Term cost = beta_ * kl - min(clipped * advantage, ratio * advantage);
    const Term gap = old_log_prob - given(kSampledLogProb);
    return {divisor_ == Divisor::OwnLength ? cost / given(kLength) : cost,
            log_prob,
            Term::operand(kDetailsOperand, 0, kEntropy),
            kl,
            is_positive(1 - epsilon_ - ratio) * is_positive(-advantage),
            is_positive(ratio - (1 + epsilon_high_)) * is_positive(advantage),
            max(gap, -gap)};
  }

  static data::Example annotated(const Episode& episode, double advantage, bool is_of_whole_batch) {
    data::Example example = example_of(episode);
    example.target = static_cast<float>(advantage);
    const std::vector<float>& old = episode.first_log_probs;
    const auto length = static_cast<float>(episode.ids.size());
    const auto old_mean = static_cast<float>(std::accumulate(old.begin(), old.end(), 0.0) / length);
    for (size_t at = 0; at < episode.ids.size(); ++at) {
      const std::array<float, kGivenCount> numbers = {example.target,
                                                      length,
                                                      old.empty() ? 0.0F : 1.0F,
                                                      old.empty() ? 0 : old[at],
                                                      old_mean,
                                                      episode.sampled_log_probs[at],
                                                      is_of_whole_batch ? 1.0F : 0.0F};
      example.numbers.insert(example.numbers.end(), numbers.begin(), numbers.end());
    }
    return example;
  }

  // `low` and `high` are shares of a completion's tokens.
  void count_clips(double low, double high, int64_t tokens, Tally& tally) const {
    const double weight = has_one_ratio_ ? 1 : static_cast<double>(tokens);
    const std::array shares = {low, high, low + high};
    for (size_t i = 0; i < shares.size(); ++i) tally.add(kClipNames[i], shares[i], weight);
  }

  void count_episode(int64_t episode, std::span<const float> given, std::span<const float> found,
                     Tally& tally) const {
    std::array<Tally::Figure, kFoundCount> seen;
    std::vector<float> log_probs;
    for (size_t at = 0; at < found.size(); ++at) {
      seen[at % kFoundCount].add(found[at]);
      if (at % kFoundCount == kLogProb) log_probs.push_back(found[at]);
    }
    tally.add(kCosts, seen[kCost].sum);
    // Groups with no signal tend to be surer of themselves, so a mean without them would mislead.
    if (given[kIsOfWholeBatch] > 0) tally.figures["entropy"].merge(seen[kTokenEntropy]);
    tally.figures["kl"].merge(seen[kKl]);
    count_clips(seen[kIsLow].mean(), seen[kIsHigh].mean(), std::ssize(log_probs), tally);

    const bool is_reused = steps_per_rollout() > 1;
    // The first step may have left it out, so these need not be the numbers that it was drawn with.
    if (is_reused && has_no_gradient(given[kAdvantage])) return;
    tally.figures[kGapName].merge(seen[kGap]);
    if (is_reused && given[kHasOld] == 0) tally.append(log_probs_name(episode), log_probs);
  }

  Divisor divisor_;
  RewardScale scale_;
  bool masks_truncated_;
  bool has_one_ratio_;  // for a whole completion
  double beta_;
  double epsilon_;
  double epsilon_high_;
};

}  // namespace

ObjectiveRow grpo() {
  static const std::string kSharedKeys =
      fmt::format("max_length prompt_format chat_template ref_adapter {}", rewards::kKeys);
  return {.objective = "grpo",
          .learning_rate = kPreferenceLearningRate,
          .headline = "reward",
          .shared_keys = kSharedKeys,
          .keys = {kKlWeight, kDivisor, kNumGenerations, kNumIterations, kEpsilon, kEpsilonHigh,
                   kScaleRewards, kMaskTruncated, kLevel},
          .make = kMakerOf<Grpo>};
}

}  // namespace shardtune::objectives
