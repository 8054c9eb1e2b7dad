#include "infer/prediction.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "infer/decoding.h"
#include "parallel/by_example.h"
#include "setup/batches.h"

namespace shardtune {
namespace {

std::vector<std::vector<float>> logits_by_example(Runner& runner, const data::Dataset& dataset,
                                                  int64_t classes) {
  const World& world = runner.world();
  const Bucket& limits = runner.limits();
  ByExample<float> mine;
  for (const Round& round : deal_all(dataset, world.size(), limits.segments, limits)) {
    const std::vector<int64_t>& share = round.shares[world.rank()];
    const Predictions predictions =
        runner.engine().evaluate(make_batch(dataset, share, runner.setup().model.facts()));
    std::span<const float> rest = predictions.logits;
    for (const int64_t index : share) {
      const int64_t count = dataset.sizes(index).labels * classes;
      mine.add(index, rest.first(count));
      rest = rest.subspan(count);
    }
    runner.job().progress();
  }
  return mine.gather(world, dataset.size());
}

// A class goes by its name, or by its id where the labels were ids.
Json classify(std::span<const float> logits, const std::vector<std::string>& names) {
  const auto name_of = [&](size_t id) { return names.empty() ? std::to_string(id) : names[id]; };
  const auto best = std::ranges::max_element(logits);
  float total = 0;
  for (const float logit : logits) total += std::exp(logit - *best);

  Json probabilities;
  bool numbered = true;
  for (size_t id = 0; id < logits.size(); ++id) {
    probabilities.set(name_of(id), std::exp(logits[id] - *best) / total);
    numbered = numbered && name_of(id) == std::to_string(id);
  }
  const size_t id = best - logits.begin();
  return {{"prediction", numbered ? Json(id) : Json(name_of(id))},
          {"probabilities", probabilities}};
}

Json classify_tokens(std::span<const float> logits, size_t classes,
                     const std::vector<std::string>& names) {
  std::map<std::string, std::vector<Json>> lists = {{"prediction", {}}, {"probabilities", {}}};
  for (size_t at = 0; at < logits.size(); at += classes) {
    for (const auto& [key, value] : classify(logits.subspan(at, classes), names).members()) {
      lists[key].push_back(value);
    }
  }
  return lists;
}

Json describe_logits(const Setup& setup, std::span<const float> logits, int64_t classes,
                     int64_t row) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail("the model's output for row {} is not finite; in fp16, try dtype: bf16 or fp32", row + 1);
  }
  const std::vector<std::string>& names = setup.options.class_names;
  if (setup.task == Task::TokenClassification) return classify_tokens(logits, classes, names);
  return classes == 1 ? Json{{"prediction", logits[0]}} : classify(logits, names);
}

std::string line_of(const data::Example& example, const Json& result) {
  Json line = {{"index", example.row}};
  if (!example.id.empty()) line.set("id", Json::parse(example.id, "id"));
  for (const auto& [key, value] : result.members()) line.set(key, value);
  return line.dump();
}

}  // namespace

Workload prediction_workload(const Setup& setup, const data::Dataset& dataset, int64_t batch_size) {
  const Workload workload{.limits = limits_for(dataset, batch_size), .training = false};
  return is_classification(setup.task) ? workload
                                       : with_decoding(workload, setup, dataset, batch_size);
}

std::vector<std::string> predict(Runner& runner, const data::Dataset& dataset) {
  const Setup& setup = runner.setup();
  runner.job().enter("predicting");
  std::vector<std::string> lines;
  if (is_classification(setup.task)) {
    const int64_t classes = setup.options.num_labels.value_or(2);
    for (const std::vector<float>& logits : logits_by_example(runner, dataset, classes)) {
      const data::Example example = dataset[std::ssize(lines)];
      lines.push_back(line_of(example, describe_logits(setup, logits, classes, example.row)));
    }
    return lines;
  }
  for (const Generated& answer : generate(runner, dataset)) {
    const Json prediction = answer.text ? Json(*answer.text) : Json(answer.ids);
    lines.push_back(line_of(dataset[std::ssize(lines)], {{"prediction", prediction}}));
  }
  return lines;
}

}  // namespace shardtune
