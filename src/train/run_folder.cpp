#include "train/run_folder.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/output_file.h"
#include "core/text.h"
#include "io/checkpoint/find_adapter.h"
#include "io/weights/weight_store.h"
#include "options/parse.h"
#include "setup/adapter_options.h"
#include "setup/own_tokenizer.h"
#include "setup/reference.h"
#include "train/report/model_card.h"
#include "train/report/page.h"
#include "train/trackers/tensorboard.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAdapterFolder = "adapter";
constexpr const char* kAsideFolder = "superseded";
constexpr const char* kCompletionsFile = "completions.jsonl";
constexpr const char* kConfigFile = "config.yaml";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kStartAfresh =
    "use another output_dir, or delete the earlier results with --resume_from_checkpoint none "
    "--overwrite_output_dir";

std::string text_in(const Checkpoint& checkpoint, const char* name) {
  const auto found = checkpoint.texts.find(name);
  return found == checkpoint.texts.end() ? "" : found->second;
}

std::string hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

bool is_same_file(const Path& a, const Path& b) {
  std::error_code missing;
  return fs::equivalent(a, b, missing);
}

// Running it again must continue the run, whatever began it.
std::string config_text(Options options) {
  options.run.resume_from_checkpoint = "auto";
  options.run.overwrite_output_dir = false;
  return options_to_yaml(options);
}

// A job that is killed while it writes NAME leaves NAME.<pid>.tmp. The folder's lock is ours, so
// nobody is still writing one.
void remove_unfinished_files(const Path& folder) {
  const std::array<Path, 4> own_names = {kCompletionsFile, kConfigFile, kMetricsFile,
                                         report::kPageFile};
  for (const Path& place : {folder, folder / kAdapterFolder, folder / kAsideFolder}) {
    std::error_code missing;
    for (const fs::directory_entry& entry : fs::directory_iterator(place, missing)) {
      const Path name = entry.path().stem().stem();
      const bool is_ours = place != folder || std::ranges::count(own_names, name) > 0;
      if (is_ours && entry.path().extension() == kTemporarySuffix) fs::remove(entry.path());
    }
  }
}

// Where no run has begun, a config.yaml is the user's own.
void keep_users_config(const Path& folder) {
  if (!fs::exists(folder / kConfigFile) || fs::exists(folder / kMetricsFile)) return;
  const Path copy = folder / kAsideFolder / kConfigFile;
  if (fs::exists(copy)) return;
  fs::create_directories(copy.parent_path());
  write_file(copy, read_file(folder / kConfigFile));
  log::info("the run writes its own {}; yours is kept as {}", kConfigFile, copy.string());
}

}  // namespace

RunFolder::RunFolder(const Options& options)
    : path_(options.run.output_dir), checkpoints_(path_ / "checkpoints") {
  blank_.texts["requested_revision"] = options.model.model_revision;
  blank_.texts["requested_dataset_revision"] = options.data.dataset_revision;
  const std::string& resume = options.run.resume_from_checkpoint;
  if (resume == "auto") {
    find_newest();
    overwrites_ = !start_ && fs::exists(path_ / kAdapterFolder);
  } else if (resume == "none") {
    overwrites_ = is_used();
  } else {
    branch_from(resume, options);
  }
  if (overwrites_ && !options.run.overwrite_output_dir) {
    refuse("{} holds an earlier run's results, which this one would replace: {}", path_.string(),
           kStartAfresh);
  }
}

bool RunFolder::holds_start() const {
  return start_ && is_same_file(start_file_, checkpoint_path(checkpoints_, start_->step));
}

bool RunFolder::is_used() const {
  return !list_checkpoints(checkpoints_).empty() || fs::exists(path_ / kAdapterFolder) ||
         (fs::exists(path_ / kMetricsFile) && !fs::is_empty(path_ / kMetricsFile));
}

void RunFolder::find_newest() {
  const std::optional<CheckpointFile> newest = newest_good_checkpoint(checkpoints_);
  if (!newest) return;
  start_file_ = newest->path;
  start_ = read_checkpoint(start_file_);
  blank_.texts["branched_by"] = text_in(*start_, "branched_by");
}

void RunFolder::branch_from(const Path& file, const Options& options) {
  // A requeued job repeats its command, and must go on from its own newest checkpoint.
  const std::string command = hex(hash_text(options_to_yaml(options)));
  try {
    find_newest();
  } catch (const InputError&) {
    start_.reset();  // The named file may be the way out of a folder of damaged ones.
  }
  if (start_ && text_in(*start_, "branched_by") == command) return;

  start_file_ = file;
  start_ = read_checkpoint(file);
  blank_.texts["branched_by"] = command;
  branches_ = true;
  overwrites_ = !is_same_file(fs::absolute(file).parent_path(), checkpoints_) && is_used();
}

Carried RunFolder::carried(const Options& options) const {
  if (!start_) return {};
  const Options before = options_from_yaml(start_->options, start_file_);
  const bool same_request = !options.given.contains("model_revision") ||
                            options.model.model_revision == text_in(*start_, "requested_revision");
  const bool same_model = options.model.model_name_or_path.empty() ||
                          options.model.model_name_or_path == before.model.model_name_or_path;
  Carried carried{same_request && same_model ? before.model.model_revision : "",
                  before.data.template_date, before.batch.global_batch_size};
  carried.is_resumed = true;
  carried.added_tokens = before.model.added_tokens;
  if (options.data.dataset_name == before.data.dataset_name &&
      options.data.dataset_revision == text_in(*start_, "requested_dataset_revision")) {
    carried.dataset_revision = before.data.dataset_revision;
  }
  const std::string& reference = options.goal.ref_adapter;
  if (start_->reference && (reference.empty() || reference == before.goal.ref_adapter)) {
    carried.reference_name = start_->adapter.info.value_or(AdapterInfo{}).ref_adapter;
    carried.reference_config = to_json_text(start_->reference->config);
    carried.reference_tensors = start_->reference->tensors;
  }
  return carried;
}

void RunFolder::check_same_run(const Setup& setup) {
  const data::TrainingData& data = setup.data;
  const Options& options = setup.options;
  blank_.options = config_text(options);
  blank_.base_fingerprint = setup.store ? setup.store->fingerprint() : 0;
  blank_.data_fingerprint = data.train.fingerprint();
  blank_.texts["config_fingerprint"] = hex(hash_text(read_file(setup.folder / "config.json")));
  blank_.texts["adapter_fingerprint"] = hex(fingerprint_of(setup.adapter.get()));
  blank_.texts["reference_fingerprint"] =
      setup.reference ? hex(reference_fingerprint(setup.reference.get())) : "";
  blank_.texts["best_by"] =
      !options.run.load_best_model_at_end && !options.run.early_stopping_patience
          ? ""
          : fmt::format("{} {} on {}", options.run.greater_is_better == true ? "highest" : "lowest",
                        options.run.metric_for_best_model, hex(data.validation.fingerprint()));
  if (!start_) return;

  std::vector<std::string> changes =
      differences_in_result(options_from_yaml(start_->options, start_file_), options);
  const auto differs = [&](const char* name) {
    return text_in(*start_, name) != blank_.texts[name];
  };
  if (start_->base_fingerprint != blank_.base_fingerprint || differs("config_fingerprint")) {
    changes.emplace_back("model_name_or_path: the model's files are not the same");
  }
  if (differs("adapter_fingerprint"))
    changes.emplace_back("adapter_name_or_path: the adapter to start from is not the same");
  if (differs("reference_fingerprint"))
    changes.emplace_back("ref_adapter: the reference model is not the same");
  if (start_->data_fingerprint != blank_.data_fingerprint)
    changes.emplace_back("train_file: the examples are not the same");
  keeps_best_ = !differs("best_by");
  if (!keeps_best_)
    changes.emplace_back(
        "load_best_model_at_end: it, its metric or the validation examples are not the same");
  if (changes.empty()) return;

  if (!branches_) {
    refuse(
        "{0} was written with other settings:\n  {1}\nTo go on all the same, pass "
        "--resume_from_checkpoint {0}\nTo start afresh, {2}",
        start_file_.string(), join(changes, "\n  "), kStartAfresh);
  }
  log::warn("resuming with other settings than {} had:\n  {}", start_file_.string(),
            join(changes, "\n  "));
}

void RunFolder::clear(const Options& options) {
  // A restart reads the starting adapter again.
  const Path start = find_adapter(options.adapter.adapter_name_or_path).value_or("");
  if (is_same_file(start.parent_path(), checkpoints_)) {
    refuse("{} would be deleted with the earlier run; `export` it first, or use another output_dir",
           start.string());
  }
  for (const CheckpointFile& file : list_checkpoints(checkpoints_)) fs::remove(file.path);
  fs::remove(path_ / kMetricsFile);
  fs::remove(path_ / kCompletionsFile);
  fs::remove(path_ / report::kPageFile);
  fs::remove_all(report::classes_file(path_, 0).parent_path());
  trackers::remove_event_files(path_);
  if (!is_same_file(path_ / kAdapterFolder, start)) fs::remove_all(path_ / kAdapterFolder);
}

// They belong to the run that this one branches from, and a later restart would pick them.
void RunFolder::set_later_checkpoints_aside(int64_t step) {
  const Path aside = path_ / kAsideFolder;
  for (const CheckpointFile& file : list_checkpoints(checkpoints_)) {
    if (file.step <= step) continue;
    fs::create_directories(aside);
    fs::rename(file.path, aside / file.path.filename());
    log::info("moved {} to {}", file.path.string(), aside.string());
  }
}

// Whether this folder has that step's checkpoint, or could copy it from the start's.
bool RunFolder::secure_best(int64_t step) {
  const Path source = checkpoint_path(start_file_.parent_path(), step);
  const Path own = checkpoint_path(checkpoints_, step);
  try {
    const Checkpoint best = read_checkpoint(source);
    if (!is_same_file(source, own)) write_checkpoint(own, best);
    return true;
  } catch (const InputError& error) {
    log::warn("the best step so far, {}, is lost, so the best is chosen anew: {}", step,
              error.what());
    return false;
  }
}

// If the run's own adapter is going to replace it, `eval` of that adapter will need a copy.
void RunFolder::keep_reference(const LoadedAdapter& reference) {
  blank_.reference = {.config = reference.config, .tensors = reference.tensors};
  if (is_same_file(reference.name_or_path, path_ / kAdapterFolder))
    write_adapter(path_ / kReferenceFolder, reference);
}

RunState RunFolder::open(const Runner& runner) {
  const Setup& setup = runner.setup();
  const Options& options = setup.options;
  retained_ = options.run.save_total_limit.value_or(0);
  const data::Findings& findings = setup.data.train.findings();
  blank_.adapter = {.config = *runner.built().adapter, .info = adapter_info_of(setup)};
  if (setup.tokenizer_folder != setup.folder) {
    blank_.adapter.files = tokenizer_files_in(setup.tokenizer_folder);
  }
  if (!findings.chat_template.empty())
    set_chat_template(blank_.adapter.files, findings.chat_template);

  RunState state = start_ ? run_state_of(*start_) : RunState();
  const bool held_start = holds_start();
  start_.reset();  // before another checkpoint is read
  remove_unfinished_files(path_);
  keep_users_config(path_);
  if (setup.reference) keep_reference(*setup.reference);
  if (overwrites_) clear(options);
  if (branches_) set_later_checkpoints_aside(state.step);
  if (state.best_step != kNoStep && !(keeps_best_ && secure_best(state.best_step)))
    state.best_step = kNoStep;
  if (!keeps_best_) state.progress = {};
  write_file(path_ / kConfigFile, blank_.options);
  metrics_.emplace(path_ / kMetricsFile, state.step, state.evaluated_step);
  if (setup.objective->sampled() != nullptr)
    completions_.emplace(path_ / kCompletionsFile, state.step, kNoStep);
  trackers_.emplace(options.run, state.step);
  if (held_start) await_proof(state);
  return state;
}

void RunFolder::log(const Metrics& row, const RankTimes& times) {
  if (metrics_) metrics_->append(row, times);
  if (trackers_) trackers_->append(row);
}

void RunFolder::log_completions(std::string_view lines) {
  if (completions_) completions_->append(lines);
}

void RunFolder::log_classes(int64_t step, const Json& by_class) const {
  if (by_class.members().empty()) return;
  const Path file = report::classes_file(path_, step);
  make_folder(file.parent_path());
  write_json(file, by_class);
}

void RunFolder::end_tracking(trackers::Ending ending) {
  if (trackers_) trackers_->end(ending);
}

void RunFolder::save(const Snapshot& snapshot, const RunState& state) {
  write_ = std::async(std::launch::async, [this, &snapshot, state] {
    Checkpoint checkpoint = blank_;
    snapshot.write_to(checkpoint, state);
    write_checkpoint(checkpoint_path(checkpoints_, state.step), checkpoint);
  });
  await_proof(state);
}

void RunFolder::await_proof(const RunState& state) {
  unproven_ = {state.step,
               state.best_step == kNoStep ? std::nullopt : std::optional(state.best_step)};
}

void RunFolder::check_writes(bool wait) {
  if (write_.valid()) {
    if (!wait && write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    const std::optional<Saved> written = std::exchange(unproven_, std::nullopt);
    write_.get();  // one that failed displaces nothing
    unproven_ = written;
  }
  if (!unproven_ || unproven_->step > sound_step_) return;
  prune_checkpoints(checkpoints_, retained_, unproven_->step, unproven_->best_step);
  unproven_.reset();
}

Path RunFolder::publish(int64_t step, const ModelFacts& model) {
  check_writes(true);
  const report::History run = report::read_history(path_, step);
  PeftAdapter adapter = read_adapter_at(checkpoint_path(checkpoints_, step));
  adapter.files[std::string(kModelCardFile)] = report::model_card(adapter, run, step, model);
  write_adapter(path_ / kAdapterFolder, adapter);
  write_file(path_ / report::kPageFile, report::page_html({&run, 1}));
  end_tracking(trackers::Ending::Finished);
  return path_ / kAdapterFolder;
}

}  // namespace shardtune
