#include "infer/evaluation.h"

#include <algorithm>
#include <numeric>

#include "setup/batches.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

// Once `interrupted` says yes, the rest is left out.
Tally measure(Runner& runner, const Examples& examples, const Constants& constants,
              int64_t batch_size, const std::function<bool()>& interrupted,
              OutputCollector* outputs = nullptr) {
  Tally tally;
  for (const Round& round : deal_all(examples, runner.teams(), batch_size, runner.limits())) {
    if (interrupted()) break;
    const Share& share = runner.own_share(round);
    const MicroBatch batch = make_batch(runner.objective(), examples, share, constants);
    const Results results = runner.engine().run(programs::kEvaluate, batch).get();
    if (runner.leads_team()) runner.objective().count(batch, results, tally);
    if (outputs != nullptr) outputs->add(share, results);
    runner.job().progress();
  }
  return over_all_ranks(tally, runner.world());
}

// Every evaluation draws with the same random numbers, so that only the model sets them apart.
std::optional<Rollout> draw_for_all(const data::Dataset& dataset, Rollouts& rollouts,
                                    const std::function<bool()>& interrupted) {
  std::vector<int64_t> prompts(dataset.size());
  std::iota(prompts.begin(), prompts.end(), 0);
  return rollouts.draw(dataset, prompts, 0, interrupted);
}

Tally measure_completions(const Setup& setup, const Rollout& rollout, const Measure& measure) {
  Lesson lesson = setup.objective->sampled()->lesson_of(rollout, Coverage::Whole);
  const Examples examples = Examples::of(lesson.examples, *setup.objective);
  lesson.tally.merge(measure(examples.subset(lesson.to_run), {}));
  return lesson.tally;
}

std::vector<Attempt> attempts_of(const std::vector<Generated>& answers, const Setup& setup) {
  const Tokenizer tokenizer = Tokenizer::open(setup.tokenizer_folder);
  std::vector<Attempt> attempts;
  for (const Generated& answer : answers) {
    const data::Example example = setup.data.validation[std::ssize(attempts)];
    attempts.push_back(
        {expected_answer(setup, example, &tokenizer, Specials::Without).text.value_or(""),
         answer.text.value_or(""), tokenizer.decode(example.prompt, Specials::With)});
  }
  return attempts;
}

Metrics metrics_of(const Setup& setup, const Tally& tally, const std::vector<Generated>& answers) {
  Metrics all = setup.objective->metrics(tally);
  if (scores_texts(setup)) {
    std::ranges::copy(setup.objective->score_texts(attempts_of(answers, setup)),
                      std::back_inserter(all));
  }
  for (auto& [name, value] : all) name.insert(0, "eval_");
  return all;
}

}  // namespace

Workload with_evaluation(Workload workload, const Setup& setup) {
  const BatchSettings& batch = setup.options.batch;
  const data::Dataset& dataset = setup.data.validation;
  const int64_t batch_size = batch.eval_batch_size();
  Bucket& limits = workload.limits;
  workload.evaluating = true;
  const Examples examples = setup.objective->as_trained(Examples::of(dataset));
  limits = widest(limits, limits_for(examples, workload.training ? 1 : batch_size));
  if (workload.training && batch_size > batch.per_device_train_batch_size) {
    const Bucket most = largest_batch(setup, batch_size);
    limits.segments = std::max(limits.segments, std::min(most.segments, limits.tokens));
    if (most.labels == most.segments) limits.labels = limits.segments;
  }
  if (!scores_texts(setup)) return with_rollouts(workload, setup);
  return with_decoding(
      workload, setup, dataset,
      workload.training ? std::min(batch_size, limits.segments) : answers_at_a_time(setup.options));
}

Constants survey(Runner& runner, const Examples& examples) {
  return runner.objective().survey(
      examples, [&](const Examples& asked, const Constants& constants) {
        return measure(runner, asked, constants, runner.limits().segments, [] { return false; });
      });
}

std::optional<Evaluation> evaluate(Runner& runner, Rollouts* rollouts,
                                   const std::function<bool()>& interrupted, bool keeps_outputs) {
  const Setup& setup = runner.setup();
  runner.job().enter("evaluating");
  bool stopped = false;
  const auto stops = [&] { return stopped = stopped || interrupted(); };
  const BatchSettings& batch = setup.options.batch;
  const bool fills_the_cut = runner.cut().limits && !batch.per_device_eval_batch_size;
  const int64_t batch_size = setup.options.data.packing || fills_the_cut ? runner.limits().segments
                                                                         : batch.eval_batch_size();
  const Measure in_batches = [&](const Examples& examples, const Constants& constants) {
    return measure(runner, examples, constants, batch_size, stops);
  };

  const Examples examples = Examples::of(setup.data.validation);
  OutputCollector outputs(runner, examples);
  std::optional<Rollout> rollout;
  if (rollouts != nullptr) {
    rollout = draw_for_all(setup.data.validation, *rollouts, stops);
    if (!rollout) return std::nullopt;
  }
  const Tally tally =
      rollout ? measure_completions(setup, *rollout, in_batches)
              : measure(runner, examples, runner.objective().survey(examples, in_batches),
                        batch_size, stops, keeps_outputs ? &outputs : nullptr);
  std::vector<Generated> answers;
  if (scores_texts(setup))
    answers = generate(runner, setup.data.validation, Specials::Without, stops);
  if (stopped) return std::nullopt;
  return Evaluation{metrics_of(setup, tally, answers), runner.objective().by_class(tally), answers,
                    keeps_outputs ? outputs.gather() : Outputs(), std::move(rollout)};
}

}  // namespace shardtune
