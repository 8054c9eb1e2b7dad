#include "objectives/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/log.h"
#include "core/text.h"

namespace shardtune {
namespace {

double percent(int64_t part, int64_t whole) {
  return 100.0 * static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

// `whole` is false for a part whose rows were already accounted for.
std::string describe(std::string_view name, const data::Dataset& dataset, const ObjectiveRow& row,
                     bool whole) {
  const Statistics s = statistics_of(dataset, row);
  const data::Findings& found = dataset.findings();
  std::string line = fmt::format("{}: {} examples, {} tokens", name, s.examples, s.tokens);
  if (row.head != Head::Sequence && !row.is_sampled()) {
    line += fmt::format(", {} trained ({:.1f}%)", s.labels, percent(s.labels, s.tokens));
  }
  line += fmt::format("; lengths: median {}, p90 {}, p99 {}, longest {}", s.median_length,
                      s.p90_length, s.p99_length, s.longest);
  if (!whole) return line;
  line += fmt::format("; {} cut, {} with no label", found.cut_rows, s.unlabelled_examples);
  if (found.dropped_rows > 0) line += fmt::format(", {} dropped", found.dropped_rows);
  if (found.skipped_rows > 0) line += fmt::format(", {} skipped", found.skipped_rows);
  return line;
}

// As when ids, free text or numbers with units are taken for classes.
void warn_of_lone_classes(const std::map<int32_t, int64_t>& counts, int64_t examples) {
  constexpr int64_t kFewestToTell = 10;
  const int64_t lone = std::ranges::count_if(counts, [](const auto& of) { return of.second == 1; });
  if (lone < kFewestToTell || 2 * lone < examples) return;
  log::warn(
      "{} classes have a single example each, of {} examples; check label_field, or for regression "
      "write plain numbers and set num_labels: 1",
      lone, examples);
}

std::string describe_classes(const data::Dataset& dataset) {
  constexpr size_t kMostShown = 12;
  const std::vector<std::string>& names = dataset.findings().class_names;
  if (names.empty()) return "labels: regression";
  std::map<int32_t, int64_t> counts;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    for (const int32_t label : dataset[i].labels) ++counts[label];
  }
  warn_of_lone_classes(counts, dataset.size());
  std::vector<std::string> shown;
  for (size_t id = 0; id < std::min(names.size(), kMostShown); ++id) {
    shown.push_back(fmt::format("{} ({})", names[id], counts[static_cast<int32_t>(id)]));
  }
  if (names.size() > kMostShown) shown.emplace_back("...");
  return fmt::format("{} classes: {}", names.size(), join(shown));
}

}  // namespace

int64_t text_tokens_in(const Bucket& sizes, const ObjectiveRow& row) {
  return sizes.tokens + (row.source == Source::Audio ? 0 : sizes.source_tokens);
}

Statistics statistics_of(const data::Dataset& dataset, const ObjectiveRow& row) {
  Statistics s{.examples = dataset.size()};
  std::map<int64_t, int64_t> examples_by_length;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const Bucket sizes = dataset.sizes(i);
    const int64_t length = text_tokens_in(sizes, row);
    ++examples_by_length[length];
    s.tokens += length;
    s.labels += sizes.labels;
    s.unlabelled_examples += sizes.labels == 0 ? 1 : 0;
  }
  int64_t shorter = 0;
  for (const auto& [length, count] : examples_by_length) {
    if (100 * shorter < 50 * s.examples) s.median_length = length;
    if (100 * shorter < 90 * s.examples) s.p90_length = length;
    if (100 * shorter < 99 * s.examples) s.p99_length = length;
    s.longest = length;
    shorter += count;
  }
  return s;
}

int64_t count_overlap(const data::Dataset& train, const data::Dataset& validation) {
  std::map<uint64_t, int64_t> unmatched;
  for (int64_t i = 0; i < validation.size(); ++i) ++unmatched[validation.input_hash(i)];
  int64_t overlap = 0;
  for (int64_t i = 0; i < train.size() && !unmatched.empty(); ++i) {
    if (const auto match = unmatched.extract(train.input_hash(i))) overlap += match.mapped();
  }
  return overlap;
}

data::Dataset examples_from(const data::Dataset& dataset, size_t source) {
  std::vector<int64_t> own;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    if (std::cmp_equal(dataset.source_of(index), source)) own.push_back(index);
  }
  return dataset.subset(std::move(own));
}

std::vector<std::string> summary_lines(const data::TrainingData& data, const ObjectiveRow& row) {
  if (data.train.empty()) return {describe("validation data", data.validation, row, true)};
  std::vector<std::string> lines = {describe("training data", data.train, row, true)};
  for (size_t source = 0; data.sources.size() > 1 && source < data.sources.size(); ++source) {
    const data::Dataset own = examples_from(data.train, source);
    const double share =
        data.weights.empty() ? percent(own.size(), data.train.size()) : 100 * data.weights[source];
    lines.push_back(fmt::format("  {}; {:.1f}% of an epoch",
                                describe(data.sources[source], own, row, false), share));
  }
  if (data.train.findings().num_labels > 0) lines.push_back(describe_classes(data.train));
  if (data.validation.empty()) return lines;
  const bool is_split = &data.validation.findings() == &data.train.findings();
  lines.push_back(describe("validation data", data.validation, row, !is_split));
  const int64_t overlap = count_overlap(data.train, data.validation);
  lines.push_back(fmt::format(
      "overlap: {} of {} validation examples have the input of a training example{}", overlap,
      data.validation.size(), overlap > 0 ? ", which flatters the validation metrics" : ""));
  return lines;
}

}  // namespace shardtune
