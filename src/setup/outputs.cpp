#include "setup/outputs.h"

#include <cmath>

#include "parallel/by_example.h"

namespace shardtune {
namespace {

std::vector<float> outputs_in(const Results& results) {
  if (results.by_name.contains(results::kLogits)) {
    const std::span<const float> logits = results.get<float>(results::kLogits);
    return {logits.begin(), logits.end()};
  }
  std::vector<float> ids;
  for (const int32_t id : results.get<int32_t>(results::kClasses))
    ids.push_back(id == kNoPrediction ? NAN : static_cast<float>(id));
  return ids;
}

}  // namespace

void OutputCollector::add(const Share& share, const Results& results) {
  const int64_t for_each_label = is_classifier(runner_.objective().row().head)
                                     ? runner_.setup().options.data.num_labels.value_or(2)
                                     : 1;
  const std::vector<float> all = outputs_in(results);
  std::span<const float> rest = all;
  for (const int64_t index : share) {
    const int64_t count = examples_.sizes(index).labels * for_each_label;
    own_[index].assign(rest.begin(), rest.begin() + count);
    rest = rest.subspan(count);
  }
}

Outputs OutputCollector::gather() const {
  return gather_by_example(runner_.world(), own_, examples_.count);
}

Outputs classify(Runner& runner, const Examples& examples) {
  const Bucket& limits = runner.limits();
  OutputCollector outputs(runner, examples);
  for (const Round& round : deal_all(examples, runner.teams(), limits.segments, limits)) {
    const Share& share = runner.own_share(round);
    const MicroBatch batch = make_batch(runner.objective(), examples, share);
    outputs.add(share, runner.engine().run(programs::kClassify, batch).get());
    runner.job().progress();
  }
  return outputs.gather();
}

}  // namespace shardtune
