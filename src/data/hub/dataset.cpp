#include "data/hub/dataset.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/regex.h"
#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/readers/files.h"
#include "io/hub/snapshot.h"

namespace shardtune::data {
namespace {

// One end of a slice.
struct Bound {
  std::string text;

  bool needs_total() const { return text.starts_with('-') || text.ends_with('%'); }
  int64_t row(int64_t total, int64_t if_absent) const {
    if (text.empty()) return if_absent;
    int64_t at = std::stoll(text);
    // Halves go to the even neighbour, as in Python.
    if (text.ends_with('%')) at = std::llrint(static_cast<double>(at * total) / 100);
    return std::max<int64_t>(at < 0 ? total + at : at, 0);
  }
};

class Fetcher {
 public:
  Fetcher(const Settings& settings, const std::function<void()>& on_progress)
      : settings_(settings),
        on_progress_(on_progress),
        snapshot_(kDatasets, settings.dataset_name, settings.dataset_revision, on_progress) {
    const std::vector<std::string> files = snapshot_.files();
    const std::string card =
        std::ranges::count(files, "README.md") > 0 ? read_file(fetch("README.md")) : "";
    try {
      splits_ = find_splits(files, card, settings.dataset_config);
      class_names_ = find_class_names(card, settings.dataset_config);
    } catch (const InputError& error) {
      refuse("{}: {}", settings.dataset_name, error.what());
    }
  }

  void add_rows(const std::string& term, std::vector<FileRows>& rows) {
    static const Regex kTerm(R"(\s*([\w.]+)(?:\[(-?\d{1,12}%?|):(-?\d{1,12}%?|)\])?\s*$)");
    const std::optional<std::string> name = kTerm.match_start(term, 1);
    if (!name) refuse("{} is no split such as train, train[:100] or train[10%:20%]", term);
    const Bound from{kTerm.match_start(term, 2).value_or("")};
    const Bound to{kTerm.match_start(term, 3).value_or("")};
    const std::vector<std::string> files = files_of(*name);

    int64_t total = 0;
    if (from.needs_total() || to.needs_total()) {
      for (const std::string& file : files) total += count_rows(fetch(file));
    }
    int64_t first = from.row(total, 0);
    int64_t end = to.row(total, INT64_MAX);
    for (auto file = files.begin(); file != files.end() && first < end; ++file) {
      const Path path = fetch(*file);
      const bool takes_the_rest = first == 0 && to.text.empty();
      const int64_t count = takes_the_rest ? 0 : count_rows(path, end);
      if (takes_the_rest || first < count) rows.push_back({path, first, end});
      first = std::max<int64_t>(first - count, 0);
      if (!to.text.empty()) end -= count;
    }
  }

  std::string finish() const { return snapshot_.finish().commit; }
  const ClassNames& class_names() const { return class_names_; }

 private:
  Path fetch(const std::string& file) {
    if (!snapshot_.have(file)) snapshot_.refuse_absence(file);
    return snapshot_.folder() / file;
  }

  std::vector<std::string> files_of(const std::string& name) const {
    std::vector<std::string> files;
    std::vector<std::string> names;
    for (const auto& [split, own] : splits_) {
      names.push_back(split);
      if (name == split || name == "all") files.insert(files.end(), own.begin(), own.end());
    }
    if (files.empty())
      refuse("{} has no split {}; it has {}", settings_.dataset_name, name, join(names));
    if (contains(files.front(), "/partial-"))
      log::warn("{}: this copy of {} holds only its first 5 GB", settings_.dataset_name, name);
    return files;
  }

  int64_t count_rows(const Path& path, int64_t at_most = INT64_MAX) const {
    constexpr int64_t kRowsPerReport = 1024;
    const auto reader = open_rows(path, {.text_by_lines = true, .encoding = settings_.encoding});
    int64_t count = 0;
    for (Row row; count < at_most && reader->next(row); row = {}) {
      if (++count % kRowsPerReport == 0 && on_progress_) on_progress_();
    }
    return count;
  }

  const Settings& settings_;
  std::function<void()> on_progress_;
  HubSnapshot snapshot_;
  FilesBySplit splits_;
  ClassNames class_names_;
};

}  // namespace

HubSplit fetch_split(const Settings& settings, const std::string& split,
                     const std::function<void()>& on_progress) {
  Fetcher fetcher(settings, on_progress);
  Source source{.files = fmt::format("{} {}", settings.dataset_name, split)};
  for (const std::string& term : split_words(split, '+')) fetcher.add_rows(term, source.rows);
  if (source.rows.empty()) refuse("{}: it has no rows", source.files);
  return {source, fetcher.finish(), fetcher.class_names()};
}

void adopt_class_names(const ClassNames& of_dataset, const std::vector<std::string>& label_columns,
                       Settings& settings) {
  if (!settings.class_names.empty() || settings.problem_type == kRegression) return;
  for (const std::string& wanted : names_or(settings.label_field, label_columns)) {
    for (const auto& [column, names] : of_dataset) {
      if (column_key(column) != column_key(wanted)) continue;
      // A name that is a number would take the rows of another class, whose id it is.
      const bool has_number =
          std::ranges::any_of(names, [](const auto& name) { return number_in(name).has_value(); });
      if (has_number || names.size() < 2) return;
      if (settings.num_labels.value_or(std::ssize(names)) != std::ssize(names)) return;
      settings.class_names = names;
      settings.num_labels = std::ssize(names);
      return;
    }
  }
}

}  // namespace shardtune::data
