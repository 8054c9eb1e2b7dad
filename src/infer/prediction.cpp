#include "infer/prediction.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/regex.h"
#include "infer/decoding.h"
#include "parallel/by_example.h"
#include "setup/batches.h"

namespace shardtune {
namespace {

std::vector<std::vector<float>> logits_by_example(Runner& runner, const Examples& examples) {
  const World& world = runner.world();
  const Bucket& limits = runner.limits();
  const int64_t outputs = runner.setup().options.data.num_labels.value_or(2);
  std::map<int64_t, std::vector<float>> own;
  for (const Round& round : deal_all(examples, world.size(), limits.segments, limits)) {
    const std::vector<int64_t>& share = round.shares[world.rank()];
    const Results results =
        runner.engine()
            .run(programs::kClassify, make_batch(runner.objective(), examples, share))
            .get();
    std::span<const float> rest = results.get<float>(results::kLogits);
    for (const int64_t index : share) {
      const int64_t count = examples.sizes(index).labels * outputs;
      own[index].assign(rest.begin(), rest.begin() + count);
      rest = rest.subspan(count);
    }
    runner.job().progress();
  }
  return gather_by_example(world, own, examples.count);
}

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
  whole.ids.insert(whole.ids.end(), more.ids.begin(), more.ids.end());
  if (!whole.text || !more.text || more.text->empty()) return;
  if (!whole.text->empty() && !kNeedsNoSpace.match_start(*more.text)) *whole.text += ' ';
  *whole.text += *more.text;
}

std::vector<std::string> generated_lines(Runner& runner, const data::Dataset& input) {
  const bool has_markers = runner.objective().answers_have_markers();
  const std::vector<Generated> answers =
      generate(runner, input, has_markers ? Specials::With : Specials::Without);
  std::vector<std::string> lines;
  for (int64_t next = 0; next < input.size();) {
    const data::Example example = input[next];
    Generated answer = answers[next++];
    while (next < input.size() && input[next].stretch.first > 0) append(answer, answers[next++]);
    lines.push_back(
        line_of(example, {{"prediction", answer.text ? Json(*answer.text) : Json(answer.ids)}}));
  }
  return lines;
}

}  // namespace

Workload with_prediction(Workload workload, const Setup& setup) {
  const int64_t batch_size = setup.options.batch.eval_batch_size();
  if (setup.objective->generates()) return with_decoding(workload, setup, setup.input, batch_size);
  workload.limits = widest(workload.limits, limits_for(Examples::of(setup.input), batch_size));
  workload.classifying = true;
  return workload;
}

std::vector<std::string> predict(Runner& runner) {
  const data::Dataset& input = runner.setup().input;
  runner.job().enter("predicting");
  if (runner.objective().generates()) return generated_lines(runner, input);
  std::vector<std::string> lines;
  for (const std::vector<float>& logits : logits_by_example(runner, Examples::of(input))) {
    const data::Example example = input[std::ssize(lines)];
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      fail("the model's output for row {} is not finite; in fp16, try dtype: bf16 or fp32",
           example.row + 1);
    }
    lines.push_back(line_of(example, runner.objective().describe(logits)));
  }
  return lines;
}

}  // namespace shardtune
