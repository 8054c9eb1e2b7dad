#include "infer/evaluation.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "infer/decoding.h"
#include "objectives/metrics/scores.h"
#include "setup/batches.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

bool is_regression(const Setup& setup) {
  return is_classification(setup.task) && setup.options.num_labels == 1;
}

// Metrics of text need a tokenizer, which a model that is given ids alone may lack.
bool generates(const Setup& setup) {
  return (setup.task == Task::Seq2Seq || setup.task == Task::Speech) &&
         Tokenizer::exists_in(setup.folder);
}

int64_t batch_size_of(const Options& options) {
  return options.per_device_eval_batch_size.value_or(options.per_device_train_batch_size);
}

// Every rank's values, end to end.
template <typename T>
std::vector<T> gathered(const World& world, const std::vector<T>& own) {
  std::vector<T> all;
  for (const std::string& bytes :
       world.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)})) {
    const size_t held = all.size();
    all.resize(held + bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<char*>(all.data() + held));
  }
  return all;
}

double summed(const World& world, double own) {
  const std::vector<double> all = gathered(world, std::vector{own});
  return std::accumulate(all.begin(), all.end(), 0.0);
}

template <typename T>
void extend(std::vector<T>& values, const std::vector<T>& more) {
  values.insert(values.end(), more.begin(), more.end());
}

// What one rank has seen. Only a classifier's answers are kept one by one.
struct Tally {
  double loss = 0;
  double count = 0;
  double correct = 0;
  std::vector<int32_t> labels;
  std::vector<float> targets;
  std::vector<float> logits;

  void add(const MicroBatch& batch, const Predictions& predictions, bool classifies) {
    for (size_t i = 0; i < batch.labels.size(); ++i) {
      loss += predictions.losses[i];
      count += 1;
      correct += !classifies && predictions.classes[i] == batch.labels[i] ? 1 : 0;
    }
    if (!classifies) return;
    extend(labels, batch.labels);
    extend(targets, batch.targets);
    extend(logits, predictions.logits);
  }
};

std::vector<double> class_scores(const std::vector<int32_t>& labels, std::vector<float> logits,
                                 int64_t classes) {
  metrics::Confusion confusion(classes);
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::span row(logits.data() + i * classes, classes);
    const auto best = std::ranges::max_element(row);
    confusion.add(labels[i], best - row.begin());
    const float largest = *best;
    float sum = 0;
    for (float& value : row) sum += value = std::exp(value - largest);
    for (float& value : row) value /= sum;
  }
  return {metrics::accuracy(confusion), metrics::macro_f1(confusion), metrics::mcc(confusion),
          metrics::auc(labels, logits, classes)};
}

// In the order of metric_names.
std::vector<double> scores_of(const Tally& tally, const Setup& setup, const World& world) {
  const double count = summed(world, tally.count);
  const double loss = summed(world, tally.loss) / count;
  if (!is_classification(setup.task))
    return {loss, std::exp(loss), summed(world, tally.correct) / count};
  const std::vector<float> logits = gathered(world, tally.logits);
  if (is_regression(setup)) {
    const std::vector<float> targets = gathered(world, tally.targets);
    return {loss, metrics::mse(targets, logits), metrics::spearman(targets, logits)};
  }
  std::vector<double> scores = {loss};
  extend(scores,
         class_scores(gathered(world, tally.labels), logits, setup.options.num_labels.value_or(2)));
  return scores;
}

std::vector<double> text_scores(const std::vector<Generated>& answers, const data::Dataset& dataset,
                                const Setup& setup) {
  const Tokenizer tokenizer = Tokenizer::open(setup.folder);
  double rouge = 0;
  metrics::Edits words;
  metrics::Edits characters;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    data::Example example = dataset[i];
    std::erase(example.labels, data::kIgnoredLabel);
    const std::string reference = example.reference.empty()
                                      ? tokenizer.decode(example.labels, Specials::Without)
                                      : example.reference;
    const std::string answer = answers[i].text.value_or("");
    if (setup.task == Task::Seq2Seq) {
      rouge += metrics::rouge_l(reference, answer);
    } else {
      words += metrics::word_edits(reference, answer);
      characters += metrics::character_edits(reference, answer);
    }
  }
  if (setup.task == Task::Seq2Seq) return {rouge / static_cast<double>(dataset.size())};
  return {words.rate(), characters.rate()};
}

}  // namespace

std::vector<std::string> metric_names(const Setup& setup) {
  if (is_regression(setup)) return {"eval_loss", "eval_mse", "eval_spearman"};
  if (is_classification(setup.task))
    return {"eval_loss", "eval_accuracy", "eval_f1", "eval_mcc", "eval_auc"};
  std::vector<std::string> names = {"eval_loss", "eval_perplexity", "eval_token_accuracy"};
  if (generates(setup) && setup.task == Task::Seq2Seq) names.emplace_back("eval_rouge_l");
  if (generates(setup) && setup.task == Task::Speech) extend(names, {"eval_wer", "eval_cer"});
  return names;
}

bool is_score(const std::string& metric) {
  return std::ranges::none_of(
      std::vector{"eval_loss", "eval_perplexity", "eval_mse", "eval_wer", "eval_cer"},
      [&](const char* error) { return metric == error; });
}

Workload with_evaluation(Workload workload, const Setup& setup, const Options& options,
                         const data::Dataset& dataset) {
  Bucket& limits = workload.limits;
  const int64_t batch_size = batch_size_of(options);
  limits = widest(limits, limits_for(dataset, workload.training ? 1 : batch_size));
  if (workload.training && batch_size > options.per_device_train_batch_size) {
    limits.segments = std::max(limits.segments, std::min(batch_size, limits.tokens));
    if (setup.task == Task::SequenceClassification) limits.labels = limits.segments;
  }
  if (generates(setup)) {
    workload.decoding =
        with_decoding({}, setup, dataset, std::min(batch_size, limits.segments)).decoding;
    limits.labels = std::max(limits.labels, limits.segments);
  }
  return workload;
}

std::optional<Metrics> evaluate(Runner& runner, const data::Dataset& dataset,
                                const std::function<bool()>& interrupted) {
  const Setup& setup = runner.setup();
  const World& world = runner.world();
  runner.job().enter("evaluating");
  const int64_t batch_size =
      setup.options.packing ? runner.limits().segments : batch_size_of(setup.options);
  Tally tally;
  for (const Round& round : deal_all(dataset, world.size(), batch_size, runner.limits())) {
    if (interrupted()) return std::nullopt;
    const MicroBatch batch = make_batch(dataset, round.shares[world.rank()], setup.model.facts());
    tally.add(batch, runner.engine().evaluate(batch), is_classification(setup.task));
    runner.job().progress();
  }
  std::vector<double> scores = scores_of(tally, setup, world);
  if (generates(setup)) {
    const std::vector<Generated> answers = generate(runner, dataset, interrupted);
    if (answers.empty()) return std::nullopt;
    extend(scores, text_scores(answers, dataset, setup));
  }
  Metrics named;
  for (const std::string& name : metric_names(setup))
    named.emplace_back(name, scores.at(named.size()));
  return named;
}

}  // namespace shardtune
