#include "data/load.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.h"
#include "data/build.h"
#include "data/cache.h"
#include "data/cache_key.h"
#include "data/encoding/columns.h"
#include "data/order.h"

namespace shardtune::data {
namespace {

// Skipped rows are left for the encoder to count.
Survey survey_of(const Context& context, const SourceFiles& source) {
  return [&](const std::function<bool(const Row&)>& visit) {
    constexpr int64_t kRowsPerReport = 1024;
    const Request& request = context.request();
    SourceRows rows(context, source);
    int64_t count = 0;
    for (Row row; rows.next(row); row = {}) {
      if (request.on_progress && ++count % kRowsPerReport == 0) request.on_progress();
      try {
        row.finish();
        if (!visit(row)) return;
      } catch (const InputError& error) {
        if (!request.settings.skip_bad_rows) refuse("{}: {}", row.place(), error.what());
      }
    }
  };
}

// Where each run of examples that a split keeps together begins, and where the last ends.
std::vector<int64_t> units_of(const Dataset& whole, const RowLayout& layout) {
  std::vector<int64_t> bounds = {0};
  for (int64_t i = 1; i < whole.size(); ++i) {
    if (!layout.split_by_row || whole[i].row != whole[i - 1].row) bounds.push_back(i);
  }
  bounds.push_back(whole.size());
  return bounds;
}

struct Parts {
  std::vector<int64_t> train;
  std::vector<int64_t> validation;

  auto fields() { return std::tie(train, validation); }
};

// Takes evenly from a random order that is grouped by class, so each class gives its share.
Parts split(const Dataset& whole, const Request& request) {
  const double share = request.settings.validation_split.value_or(0);
  const RowLayout layout = request.encoder->layout();
  const std::vector<int64_t> bounds = units_of(whole, layout);
  const int64_t count = std::ssize(bounds) - 1;
  // Less a little, since 0.07 * 100 is over 7 in binary.
  const auto held = static_cast<int64_t>(std::ceil(share * static_cast<double>(count) - 1e-9));
  if (held < 1 || held >= count) {
    refuse("validation_split {} of {} examples leaves none for {}", share, count,
           held < 1 ? "validation" : "training");
  }
  std::vector<int64_t> order(count);
  for (int64_t i = 0; i < count; ++i)
    order[i] = shuffled_index(request.settings.data_seed, i, count);
  if (layout.split_by_class) {
    std::vector<int32_t> classes(count);
    for (int64_t i = 0; i < count; ++i) classes[i] = whole[bounds[i]].labels.front();
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return classes[a] < classes[b]; });
  }
  std::vector<bool> is_held(count);
  for (int64_t i = 0; i < held; ++i) is_held[order[(2 * i + 1) * count / (2 * held)]] = true;
  std::vector<int64_t> train;
  std::vector<int64_t> validation;
  for (int64_t unit = 0; unit < count; ++unit) {
    for (int64_t i = bounds[unit]; i < bounds[unit + 1]; ++i)
      (is_held[unit] ? validation : train).push_back(i);
  }
  for (const std::vector<int64_t>* part : {&train, &validation}) {
    if (std::none_of(part->begin(), part->end(),
                     [&](int64_t i) { return whole.sizes(i).labels > 0; })) {
      refuse("validation_split {} leaves no trainable token for {}", share,
             part == &train ? "training" : "validation");
    }
  }
  return {std::move(train), std::move(validation)};
}

// A class that one source lacks must still have the same number there.
Request with_classes_of_all(Request request, const std::vector<Source>& sources) {
  const Context context(request, Purpose::Loss);
  const Survey all = [&](const std::function<bool(const Row&)>& visit) {
    bool goes_on = true;
    for (const Source& source : sources) {
      if (goes_on)
        survey_rows(context, source, [&](const Row& row) { return goes_on = visit(row); });
    }
  };
  const Findings found = request.turns.once(Turns::kEveryRank, [&] {
    const std::optional<Classes> classes = request.encoder->find_classes(context, all);
    if (!classes) return Findings();
    const std::vector<std::string>& names = classes->names();
    return Findings{.num_labels = std::max<int64_t>(std::ssize(names), 1), .class_names = names};
  });
  adopt_classes(found, request.settings);
  return request;
}

Dataset read_source(const Request& request, const Source& source, Purpose purpose) {
  const SourceFiles files = find_source_files(
      source, purpose == Purpose::Prediction && request.encoder->layout().reads_clips);
  for (const std::string& warning : files.warnings) log::warn("{}", warning);
  Context context(request, purpose);
  const Survey survey = survey_of(context, files);
  const uint64_t key = request.turns.once(stamp_of_source(context, files), [&] {
    return cache_key(context, files, request.encoder->identity(context, survey));
  });
  Dataset dataset(open_or_build(request, key, [&](StoreWriter& writer) {
    context.set_classes(request.encoder->find_classes(context, survey));
    return build_examples(context, files, writer);
  }));
  for (const std::string& warning : dataset.findings().warnings) log::warn("{}", warning);
  return dataset;
}

void warn_of_unused_template(const Settings& settings, const Dataset& dataset) {
  const bool is_set = !settings.chat_template.empty() || !settings.chat_template_kwargs.empty();
  if (!is_set || !dataset.findings().chat_template.empty()) return;
  log::warn("{} is set but no row uses it; for prompts, set prompt_format: chat",
            settings.chat_template.empty() ? "chat_template_kwargs" : "chat_template");
}

}  // namespace

std::vector<double> read_weights(const Settings& settings) {
  const size_t sources = settings.train_file.size() + (settings.dataset_name.empty() ? 0 : 1);
  if (!settings.train_weights.empty() && settings.train_weights.size() != sources)
    refuse("train_weights has {} number(s), for {} source(s)", settings.train_weights.size(),
           sources);
  std::vector<double> weights;
  for (const std::string& text : settings.train_weights) {
    weights.push_back(number_in(text).value_or(0));
    if (!std::isnormal(weights.back()) || weights.back() < 0)
      refuse("train_weights: {} is no positive number", text);
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

Dataset load_dataset(const Request& request, const Source& source, Purpose purpose) {
  Dataset dataset = read_source(request, source, purpose);
  if (purpose == Purpose::Loss) warn_of_unused_template(request.settings, dataset);
  return dataset;
}

TrainingData load_training_sources(const Request& request) {
  const std::vector<Source> sources = request.settings.train();
  if (sources.empty()) refuse("train_file is not set: give a file, folder or glob");
  TrainingData data{.weights = read_weights(request.settings)};
  const Request agreed = sources.size() > 1 ? with_classes_of_all(request, sources) : request;
  std::vector<Dataset> parts;
  for (const Source& source : sources) {
    data.sources.push_back(source.files);
    parts.push_back(read_source(agreed, source, Purpose::Loss));
  }
  data.train = Dataset::joined(parts);
  warn_of_unused_template(request.settings, data.train);
  return data;
}

TrainingData load_training_data(const Request& request) {
  const Settings& settings = request.settings;
  const bool has_file = settings.has_own_validation();
  if (has_file && settings.validation_split) {
    refuse("{} and validation_split are both set; keep one",
           settings.fetched_test ? "dataset_test_split" : "validation_file");
  }
  // A wrong name should not wait for the rest.
  if (has_file) find_source_files(settings.validation());
  TrainingData data = load_training_sources(request);
  if (settings.validation_split) {
    Parts parts = request.turns.once(data.train.fingerprint_of_whole(),
                                     [&] { return split(data.train, request); });
    data.validation = data.train.subset(std::move(parts.validation));
    data.train = data.train.subset(std::move(parts.train));
  }
  if (!has_file) return data;

  Request same_classes = request;
  adopt_classes(data.train.findings(), same_classes.settings);
  data.validation = load_dataset(same_classes, settings.validation());
  return data;
}

void survey_rows(const Context& context, const Source& source,
                 const std::function<bool(const Row&)>& visit) {
  survey_of(context, find_source_files(source))(visit);
}

}  // namespace shardtune::data
