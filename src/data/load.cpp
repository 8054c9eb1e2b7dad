#include "data/load.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/hash.h"
#include "core/log.h"
#include "data/build.h"
#include "data/cache.h"
#include "data/encoders/columns.h"
#include "data/order.h"

namespace shardtune::data {
namespace {

// Calls `visit` with each row until it returns false. Skipped rows are left for the encoder to
// count.
template <typename Visit>
void survey_rows(const Settings& settings, const SourceFiles& source, const Visit& visit) {
  constexpr int64_t kRowsPerReport = 1024;
  SourceRows rows(settings, source, Purpose::Loss);
  int64_t count = 0;
  for (Row row; rows.next(row); row = {}) {
    if (settings.on_progress && ++count % kRowsPerReport == 0) settings.on_progress();
    try {
      row.finish();
      if (!visit(row)) return;
    } catch (const InputError& error) {
      if (!settings.skip_bad_rows) refuse("{}: {}", row.place(), error.what());
    }
  }
}

Classes find_classes(const Settings& settings, const SourceFiles& source, Purpose purpose) {
  if (!is_classification(settings.task)) return {};
  if (auto fixed = classes_from(settings)) return std::move(*fixed);
  LabelSurvey survey;
  if (purpose == Purpose::Prediction) return survey.decide(settings);
  survey_rows(settings, source, [&](const Row& row) {
    const Cell* cell = row.filled(label_names(settings));
    if (cell == nullptr) return true;
    const bool per_token = settings.task == Task::TokenClassification;
    for (const Cell& label : per_token ? items_of(*cell) : std::vector{*cell}) {
      if (label.kind != Cell::Kind::Null) survey.add(label, row);
    }
    return true;
  });
  return survey.decide(settings);
}

// A list, or a string of about one label for each residue; the encoder checks the exact count.
bool is_per_token(const Cell& label, std::string_view text) {
  if (is_list(label)) return true;
  const int64_t items = label.is_string() ? std::ssize(items_of(label)) : 0;
  const int64_t residues = std::ssize(text) - std::count_if(text.begin(), text.end(), is_space);
  return items > 1 && residues > 0 && std::abs(items - residues) <= residues / 10;
}

class CacheKey {
 public:
  uint64_t value() const { return hash_; }

  template <typename... Values>
  void add(const Values&... values) {
    ((hash_ = hash_text(fmt::format("{}", values), hash_)), ...);
  }

  void add_contents(const Path& path, const Settings& settings) {
    constexpr size_t kBlockBytes = 64 * kMiB;
    const MappedFile file(path);
    for (size_t at = 0; at < file.contents().size(); at += kBlockBytes) {
      hash_ = hash_text(file.contents().substr(at, kBlockBytes), hash_);
      if (settings.on_progress) settings.on_progress();
    }
  }

  void add_size_and_time(const Path& path) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    add(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }

 private:
  uint64_t hash_ = 0;
};

uint64_t cache_key(const Settings& s, const SourceFiles& source, Purpose purpose,
                   const std::optional<ChatTemplate>& chat_template) {
  CacheKey key;
  key.add_size_and_time("/proc/self/exe");  // another build may tokenize or store differently
  key.add(static_cast<int>(purpose), name_of(s.task), s.model.vocabulary_size,
          s.model.decoder_start_id, s.model.pad_id, s.model.mel_bins, s.model.audio_frames,
          s.dataset_text_field, s.target_field, s.label_field, s.label_mask_field, s.label_pattern,
          static_cast<int>(s.prompt_format), s.chat_template, static_cast<int>(s.train_on),
          s.max_length, s.max_target_length, static_cast<int>(s.long_rows), s.skip_bad_rows,
          s.num_labels, s.language, s.speech_task, source.files.size());
  for (const std::string& name : s.class_names) key.add(name);
  if (chat_template) {
    const bool reads_date = chat_template->source.find("strftime_now") != std::string::npos;
    key.add(chat_template->source, reads_date ? s.template_date : "");
  }
  for (const std::string& name : Tokenizer::file_names()) {
    const Path path = s.model.tokenizer_folder / name;
    key.add(name);
    if (std::filesystem::is_regular_file(path)) key.add_contents(path, s);
  }
  for (const std::vector<Path>* files : {&source.files, &source.labels_files}) {
    for (const Path& path : *files) {
      key.add(path.string());  // warnings name it, and its ending can decide its format
      key.add_contents(path, s);
    }
  }
  if (s.task == Task::Speech) {
    survey_rows(s, source, [&](const Row& row) {
      const Path clip = clip_path(row, s);
      key.add(clip.string());
      key.add_size_and_time(clip);
      return true;
    });
  }
  return key.value();
}

void warn_of_unused_settings(const Settings& s) {
  const auto check = [&](std::string_view key, bool is_set, bool applies) {
    if (is_set && !applies) log::warn("{} has no effect on the task {}", key, name_of(s.task));
  };
  const bool is_causal = s.task == Task::CausalLm;
  check("prompt_format",
        s.prompt_format == PromptFormat::Alpaca || s.prompt_format == PromptFormat::Chat,
        is_causal);
  check("chat_template", !s.chat_template.empty(), is_causal);
  check("train_on", s.train_on == TrainOn::All, is_causal);
  check("target_field", !s.target_field.empty(), !is_classification(s.task));
  check("label_mask_field", !s.label_mask_field.empty(), s.task != Task::SequenceClassification);
  check("num_labels or class_names", s.num_labels != 0 || !s.class_names.empty(),
        is_classification(s.task));
  check("language or speech_task", !s.language.empty() || s.speech_task != "transcribe",
        s.task == Task::Speech);
}

// Takes evenly from a random order that is grouped by class, so each class gives its share.
TrainingData split(const Dataset& whole, const TrainingSources& sources) {
  const int64_t count = whole.size();
  // Less a little, since 0.07 * 100 is over 7 in binary.
  const auto held =
      static_cast<int64_t>(std::ceil(sources.validation_split * static_cast<double>(count) - 1e-9));
  if (held < 1 || held >= count) {
    refuse("validation_split {} of {} examples leaves none for {}", sources.validation_split, count,
           held < 1 ? "validation" : "training");
  }
  std::vector<int64_t> order(count);
  for (int64_t i = 0; i < count; ++i) order[i] = shuffled_index(sources.data_seed, i, count);
  if (whole.task() == Task::SequenceClassification) {
    std::vector<int32_t> classes(count);
    for (int64_t i = 0; i < count; ++i) classes[i] = whole[i].labels.front();
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return classes[a] < classes[b]; });
  }
  std::vector<bool> is_held(count);
  for (int64_t i = 0; i < held; ++i) is_held[order[(2 * i + 1) * count / (2 * held)]] = true;
  std::vector<int64_t> train;
  std::vector<int64_t> validation;
  for (int64_t i = 0; i < count; ++i) (is_held[i] ? validation : train).push_back(i);
  for (const std::vector<int64_t>* part : {&train, &validation}) {
    if (std::none_of(part->begin(), part->end(),
                     [&](int64_t i) { return whole.sizes(i).labels > 0; })) {
      refuse("validation_split {} leaves no trainable token for {}", sources.validation_split,
             part == &train ? "training" : "validation");
    }
  }
  return {whole.subset(std::move(train)), whole.subset(std::move(validation))};
}

}  // namespace

Dataset load_dataset(const Settings& settings, const Source& source, Purpose purpose) {
  const SourceFiles files = find_source_files(source);
  for (const std::string& warning : files.warnings) log::warn("{}", warning);
  std::optional<ChatTemplate> chat_template;
  if (settings.task == Task::CausalLm) {
    chat_template = find_chat_template(settings.model.tokenizer_folder, settings.chat_template);
  }
  const uint64_t key = cache_key(settings, files, purpose, chat_template);
  Dataset dataset(open_or_build(settings, key, [&](StoreWriter& writer) {
    const Context context(settings, purpose, chat_template, find_classes(settings, files, purpose));
    return build_examples(context, files, writer);
  }));
  for (const std::string& warning : dataset.findings().warnings) log::warn("{}", warning);
  return dataset;
}

TrainingData load_training_data(const Settings& settings, const TrainingSources& sources) {
  if (sources.train.files.empty()) refuse("train_file is not set; give a file, a folder or a glob");
  const bool has_file = !sources.validation.files.empty();
  if (has_file && sources.validation_split != 0) {
    refuse("validation_file and validation_split are both set; keep one");
  }
  if (has_file) find_source_files(sources.validation);  // a wrong name should not wait for the rest
  warn_of_unused_settings(settings);
  const Dataset train = load_dataset(settings, sources.train);
  if (sources.validation_split != 0) return split(train, sources);
  if (!has_file) return {.train = train};
  Settings same_classes = settings;
  same_classes.num_labels = train.findings().num_labels;
  same_classes.class_names = train.findings().class_names;
  return {train, load_dataset(same_classes, sources.validation)};
}

Task classification_task_of(const Settings& settings, const Source& source) {
  constexpr int kRowsToLookAt = 100;
  Settings general = settings;
  general.task = Task::SequenceClassification;
  int rows = 0;
  int per_token = 0;
  survey_rows(general, find_source_files(source), [&](const Row& row) {
    const Cell* label = row.filled(label_names(general));
    if (label != nullptr && is_per_token(*label, optional_text(row, input_names(general)))) {
      ++per_token;
    }
    return ++rows < kRowsToLookAt;
  });
  return 2 * per_token > rows ? Task::TokenClassification : Task::SequenceClassification;
}

}  // namespace shardtune::data
