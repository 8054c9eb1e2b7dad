#include "infer/prediction.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/regex.h"
#include "data/readers/json.h"
#include "infer/decoding.h"
#include "setup/batches.h"
#include "setup/outputs.h"

namespace shardtune {
namespace {

std::string line_of(const data::Example& example, const Json& result) {
  Json line = {{"index", example.row}};
  if (!example.id.empty()) line.set("id", Json::parse(example.id, "id"));
  if (!example.audio_name.empty()) line.set("file_name", example.audio_name);
  for (const auto& [key, value] : result.members()) line.set(key, value);
  return line.dump();
}

// Adds the answer to a clip's next stretch, with a space unless there is one or the script has
// none.
void append(Generated& whole, const Generated& more) {
  static const Regex kNeedsNoSpace(
      R"([\s\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}])",
      Regex::Mode::Text);
  std::ranges::copy(more.ids, std::back_inserter(whole.ids));
  std::ranges::copy(more.drawn.ids, std::back_inserter(whole.drawn.ids));
  std::ranges::copy(more.drawn.log_probs, std::back_inserter(whole.drawn.log_probs));
  if (!whole.text || !more.text || more.text->empty()) return;
  if (!whole.text->empty() && !kNeedsNoSpace.match_start(*more.text)) *whole.text += ' ';
  *whole.text += *more.text;
}

Json json_of(const Generated& answer) {
  return answer.text ? Json(*answer.text) : Json(answer.ids);
}

Specials specials_for(const Objective& objective) {
  return objective.answers_have_markers() ? Specials::With : Specials::Without;
}

std::vector<std::string> generated_lines(Runner& runner, const data::Dataset& input) {
  const std::vector<Generated> answers = generate(runner, input, specials_for(runner.objective()));
  const Options& options = runner.setup().options;
  const int64_t samples = options.command.num_return_sequences;
  std::vector<std::string> lines;
  for (int64_t first = 0; first < input.size(); ++first) {
    const data::Example example = input[first];
    for (int64_t sample = 0; example.stretch.first == 0 && sample < samples; ++sample) {
      Generated answer = answers[(first * samples) + sample];
      for (int64_t next = first + 1; next < input.size() && input[next].stretch.first > 0; ++next)
        append(answer, answers[(next * samples) + sample]);
      Json result;
      if (options.given.contains("num_return_sequences")) result.set("sample", sample);
      result.set("prediction", json_of(answer));
      if (options.command.logprobs) {
        result.set("token_ids", answer.drawn.ids);
        result.set("logprobs", answer.drawn.log_probs);
      }
      lines.push_back(line_of(example, result));
    }
  }
  return lines;
}

std::vector<std::string> described_lines(Runner& runner, const data::Dataset& dataset,
                                         const Outputs& by_example, bool with_references) {
  const Objective& objective = runner.objective();
  const std::unique_ptr<Tokenizer> tokenizer = tokenizer_of(runner.setup());
  std::vector<std::string> lines;
  for (const std::vector<float>& outputs : by_example) {
    const data::Example example = dataset[std::ssize(lines)];
    if (!std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); })) {
      fail("the model's output for row {} is not finite; in fp16, try dtype: bf16 or fp32",
           example.row + 1);
    }
    // A row whose labels are all ignored is not run.
    Json result = {{"prediction", Json()}};
    if (!outputs.empty()) result = objective.describe(outputs, tokenizer.get());
    if (with_references)
      result.set("reference",
                 outputs.empty() ? Json() : objective.reference(example, tokenizer.get()));
    lines.push_back(line_of(example, result));
  }
  return lines;
}

std::vector<std::string> rewarded_lines(const Setup& setup, const Rollout& rollout) {
  const int64_t samples = setup.objective->sampled()->samples_per_prompt();
  const rewards::Scores totals = rewards::totals_of(rollout.rewards);
  const bool has_text = tokenizer_of(setup) != nullptr;
  std::vector<std::string> lines;
  for (const Episode& episode : rollout.episodes) {
    const int64_t at = std::ssize(lines);
    const data::Example example = setup.data.validation[at / samples];
    Json result = {{"sample", at % samples},
                   {"prediction", has_text ? Json(episode.text) : Json(episode.ids)}};
    const data::Row columns{.cells = data::json_members(example.columns_json)};
    if (const data::Cell* answer = columns.find(setup.options.goal.rewards.answer_field))
      result.set("reference", Json::parse(data::json_of(*answer), "an answer"));
    result.set("rewards", rewards::scores_by_name(rollout.rewards, at));
    result.set("reward", totals[at]);
    lines.push_back(line_of(example, result));
  }
  return lines;
}

Workload with_room_for(const data::Dataset& dataset, Workload workload, const Setup& setup,
                       int64_t samples = 1) {
  if (setup.objective->generates())
    return with_decoding(workload, setup, dataset, answers_at_a_time(setup.options), samples);
  const int64_t batch_size = setup.options.batch.eval_batch_size();
  workload.limits = widest(workload.limits, limits_for(Examples::of(dataset), batch_size));
  workload.classifying = true;
  return workload;
}

}  // namespace

Workload with_prediction(Workload workload, const Setup& setup) {
  return with_room_for(setup.input, workload, setup, setup.options.command.num_return_sequences);
}

std::vector<std::string> predict(Runner& runner) {
  const data::Dataset& input = runner.setup().input;
  runner.job().enter("predicting");
  return runner.objective().generates()
             ? generated_lines(runner, input)
             : described_lines(runner, input, classify(runner, Examples::of(input)), false);
}

Workload with_evaluation_and_prediction(Workload workload, const Setup& setup) {
  if (const ObjectiveRow& row = setup.objective->row();
      &row_to_serve(row) != &row && !row.is_sampled()) {
    refuse("predictions_file: {} only scores answers; to write some, use `predict`", row.title());
  }
  workload = with_evaluation(workload, setup);
  if (workload.decoding || !setup.objective->generates()) return workload;
  return with_room_for(setup.data.validation, workload, setup);
}

std::vector<std::string> predict_beside_references(Runner& runner, const Evaluation& evaluation) {
  const Setup& setup = runner.setup();
  const data::Dataset& dataset = setup.data.validation;
  if (evaluation.rollout) return rewarded_lines(setup, *evaluation.rollout);
  if (!runner.objective().generates())
    return described_lines(runner, dataset, evaluation.outputs, true);

  const bool were_scored = !evaluation.answers.empty();
  const Specials specials = were_scored ? Specials::Without : specials_for(runner.objective());
  const std::unique_ptr<Tokenizer> tokenizer = tokenizer_of(setup);
  std::vector<std::string> lines;
  for (const Generated& answer :
       were_scored ? evaluation.answers : generate(runner, dataset, specials)) {
    const data::Example example = dataset[std::ssize(lines)];
    const Generated expected = expected_answer(setup, example, tokenizer.get(), specials);
    lines.push_back(
        line_of(example, {{"prediction", json_of(answer)}, {"reference", json_of(expected)}}));
  }
  return lines;
}

}  // namespace shardtune
