#include "setup/setup.h"

#include <algorithm>
#include <ctime>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "io/hub/hub.h"
#include "io/weights/weight_store.h"
#include "options/parse.h"
#include "runtime/job/job.h"
#include "setup/adapter_options.h"

namespace shardtune {
namespace {

// Rank 0 goes first, so that it alone downloads or tokenizes, and the others find the result.
template <typename Work>
auto root_first(Job* job, Work work) {
  if (job == nullptr) return work();
  std::optional<decltype(work())> result;
  job->on_root([&] {
    result.emplace(work());
    return std::string();
  });
  return result ? *std::move(result) : work();
}

std::string agreed(Job* job, const std::function<std::string()>& work) {
  return job != nullptr ? job->on_root(work) : work();
}

std::function<void()> progress_of(Job* job) {
  if (job == nullptr) return {};
  return [job] { job->progress(); };
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return fmt::format("{}-{:02}-{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
}

Path fetch_pinned(Options& options, Needs needs, Job* job) {
  if (options.model_name_or_path.empty()) {
    refuse("model_name_or_path is not set: give a Hugging Face folder or hub name");
  }
  const auto fetch = [&] {
    return fetch_model(
        options.model_name_or_path, options.model_revision,
        {.tokenizer = needs.tokenizer, .weights = needs.weights, .on_progress = progress_of(job)});
  };
  const std::string commit = agreed(job, [&] { return fetch().commit; });
  if (!commit.empty()) options.model_revision = commit;
  return fetch().path;
}

void fit_length(Options& options, const char* key, int64_t& length, int64_t limit) {
  if (limit == 0 || length <= limit) return;
  if (options.given.contains(key))
    log::warn("{} is {}, the model's limit, and not {}", key, limit, length);
  length = limit;
}

Task choose_task(const Setup& setup) {
  const Options& options = setup.options;
  const ModelFacts& facts = setup.model.facts();
  if (!options.task.empty()) {
    const auto task = choice_of<Task>("task", options.task);
    // PEFT has no name for speech, and some give it that of seq2seq.
    return task == Task::Seq2Seq && facts.default_task == Task::Speech ? Task::Speech : task;
  }
  if (facts.default_task) return *facts.default_task;
  const data::TrainingSources sources = training_sources(options);
  const data::Source& source = sources.train.files.empty() ? sources.validation : sources.train;
  return source.files.empty() ? Task::SequenceClassification
                              : data::classification_task_of(data_settings(setup), source);
}

void resolve_task(Setup& setup) {
  Options& options = setup.options;
  const ModelFacts& facts = setup.model.facts();
  setup.task = choose_task(setup);
  options.task = name_of(setup.task);
  if (std::ranges::count(facts.tasks, setup.task) == 0) {
    std::vector<std::string> names;
    for (const Task task : facts.tasks) names.emplace_back(name_of(task));
    refuse("task: {} is not one that a {} model has; it has {}", options.task, facts.family,
           join(names));
  }
  if (setup.task == Task::Seq2Seq || setup.task == Task::Speech) {
    fit_length(options, "max_target_length", options.max_target_length, facts.max_positions);
  } else {
    fit_length(options, "max_length", options.max_length, facts.max_positions);
  }

  if (!is_classification(setup.task)) return;
  if (!options.num_labels && options.class_names.empty() && !facts.class_names.empty()) {
    options.num_labels = std::ssize(facts.class_names);
    if (facts.class_names[0] != "LABEL_0" && options.num_labels > 1)
      options.class_names = facts.class_names;
  }
  if (options.class_names.empty()) return;
  if (options.num_labels.value_or(std::ssize(options.class_names)) !=
      std::ssize(options.class_names)) {
    refuse("num_labels is {}, but class_names has {}: {}", *options.num_labels,
           options.class_names.size(), join(options.class_names));
  }
  options.num_labels = std::ssize(options.class_names);
}

Setup open_with(Options options, Needs needs, Job* job) {
  std::shared_ptr<const PeftAdapter> adapter;
  if (!options.adapter_name_or_path.empty()) {
    const Path folder =
        root_first(job, [&] { return fetch_adapter(options.adapter_name_or_path).path; });
    adapter = std::make_shared<PeftAdapter>(read_adapter(folder));
    adopt_adapter(*adapter, folder, options);
  }
  if (options.template_date.empty()) options.template_date = agreed(job, today);
  needs.weights = needs.weights && !options.random_init;
  const Path folder = fetch_pinned(options, needs, job);
  const auto store = needs.weights ? std::make_shared<const WeightStore>(folder) : nullptr;
  if (store && adapter && adapter->info && adapter->info->base_fingerprint != 0 &&
      adapter->info->base_fingerprint != store->fingerprint()) {
    log::warn("the adapter was trained on {}, whose weights are not those of {}",
              adapter->info->model_name_or_path, folder.string());
  }
  Setup setup{.options = std::move(options),
              .folder = folder,
              .store = store,
              .model = Model(folder, store.get()),
              .adapter = adapter};
  resolve_task(setup);
  return setup;
}

void adopt_classes(Setup& setup, const data::Findings& findings) {
  if (!is_classification(setup.task) || findings.num_labels == 0) return;
  setup.options.num_labels = findings.num_labels;
  setup.options.class_names = findings.class_names;
}

data::Settings settings_for_loading(const Setup& setup, Job* job) {
  data::Settings settings = data_settings(setup);
  settings.on_progress = progress_of(job);
  if (job != nullptr) job->enter("reading the data");
  return settings;
}

void require_same_examples(Job* job, std::string_view what, const data::Dataset& dataset) {
  if (job == nullptr || job->world().size() == 1) return;
  job->require_same(what, fmt::format("{} examples with fingerprint {:016x}", dataset.size(),
                                      dataset.empty() ? 0 : dataset.fingerprint()));
}

}  // namespace

Setup open_model(Options options, Needs needs) {
  return open_with(std::move(options), needs, nullptr);
}

Setup open_model(Options options, Needs needs, Job& job) {
  const Device device = bind_device(job, choice_of<DeviceRequest>("device", options.device));
  const Target target = target_of(device, dtype_of(options));
  options.dtype = name_of(target.dtype);
  job.enter("fetching the model");
  Setup setup = open_with(std::move(options), needs, &job);
  setup.device = device;
  setup.target = target;
  if (setup.store)
    job.require_same("model",
                     fmt::format("weights with fingerprint {:016x}", setup.store->fingerprint()));
  return setup;
}

data::Settings data_settings(const Setup& setup) {
  const Options& options = setup.options;
  const ModelFacts& facts = setup.model.facts();
  data::Settings settings{
      .task = setup.task,
      .model = {.tokenizer_folder = setup.folder,
                .vocabulary_size = facts.vocabulary,
                .decoder_start_id = facts.decoder_start_id.value_or(-1),
                .pad_id = facts.pad_id.value_or(-1)},
      .dataset_text_field = options.dataset_text_field,
      .target_field = options.target_field,
      .label_field = options.label_field,
      .label_mask_field = options.label_mask_field,
      .label_pattern = options.label_pattern,
      .prompt_format = choice_of<data::PromptFormat>("prompt_format", options.prompt_format),
      .chat_template = options.chat_template,
      .template_date = options.template_date,
      .train_on = choice_of<data::TrainOn>("train_on", options.train_on),
      .max_length = options.max_length,
      .max_target_length = options.max_target_length,
      .long_rows = choice_of<data::LongRows>("long_rows", options.long_rows),
      .skip_bad_rows = options.skip_bad_rows,
      .num_labels = options.num_labels.value_or(0),
      .class_names = options.class_names,
      .language = options.language,
      .speech_task = options.speech_task};
  if (setup.task == Task::Speech) {
    settings.model.mel_bins = facts.mel_bins;
    settings.model.audio_frames = 2 * facts.source_rows;
  }
  return settings;
}

data::TrainingSources training_sources(const Options& options) {
  return {.train = {options.train_file, options.train_labels_file},
          .validation = {options.validation_file, options.validation_labels_file},
          .validation_split = options.validation_split.value_or(0),
          .data_seed = static_cast<uint64_t>(options.data_seed)};
}

data::TrainingData load_training_data(Setup& setup, Job* job) {
  if (setup.options.train_file.empty())
    refuse("train_file is not set: give a file, folder or glob");
  const data::Settings settings = settings_for_loading(setup, job);
  data::TrainingData loaded = root_first(
      job, [&] { return data::load_training_data(settings, training_sources(setup.options)); });
  require_same_examples(job, "training data", loaded.train);
  require_same_examples(job, "validation data", loaded.validation);
  adopt_classes(setup, loaded.train.findings());
  return loaded;
}

data::Dataset load_dataset(Setup& setup, const data::Source& source, data::Purpose purpose,
                           Job* job) {
  const data::Settings settings = settings_for_loading(setup, job);
  data::Dataset loaded =
      root_first(job, [&] { return data::load_dataset(settings, source, purpose); });
  require_same_examples(job, "data", loaded);
  adopt_classes(setup, loaded.findings());
  return loaded;
}

std::optional<DType> dtype_of(const Options& options) {
  for (const DType dtype : {DType::BF16, DType::F16, DType::F32}) {
    if (name_of(dtype) == options.dtype) return dtype;
  }
  return std::nullopt;
}

BuiltModel build_model(const Setup& setup, DType dtype, bool training) {
  const Options& options = setup.options;
  const LoraConfig config = lora_config_of(options, setup.adapter.get());
  return setup.model.build(
      {.task = setup.task,
       .num_labels = options.num_labels.value_or(2),
       .dtype = dtype,
       .quantization = choice_of<Quantization>("quantization", options.quantization),
       .double_quant = options.double_quant,
       .adapter = training || setup.adapter ? &config : nullptr,
       .adapter_was_saved = setup.adapter != nullptr});
}

}  // namespace shardtune
