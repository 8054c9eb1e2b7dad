#include "data/build.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <utility>

#include "core/log.h"
#include "data/workers.h"

namespace shardtune::data {
namespace {

constexpr int64_t kBatchBytes = 64 * kKiB;
constexpr size_t kClipsPerBatch = 8;
constexpr int64_t kMaxBytesInFlight = 8 * kMiB;
constexpr int64_t kSkippedRowsNamed = 10;
constexpr auto kLogInterval = std::chrono::seconds(15);

struct Job {
  Row row;
  Encoded encoded;
  Record record;
};

struct Batch {
  std::vector<Job> jobs;
  int64_t bytes = 0;
  std::future<void> done;
};

void run_job(const Context& context, Job& job) {
  try {
    job.row.finish();
    job.encoded = encode_row(context, job.row);
    if (job.row.passage.present) return;
    job.record = Record(job.encoded.example, context.settings(), job.encoded.audio_hash);
    job.encoded.example = {};
    job.row.cells = {};
  } catch (const SettingsError& error) {
    refuse("{}: {}", job.row.place(), error.what());
  } catch (const InputError& error) {
    // A passage is part of a document, which would be wrong without it.
    if (!context.settings().skip_bad_rows || job.row.passage.present) {
      refuse("{}: {}", job.row.place(), error.what());
    }
    job.encoded = {.notes = {Note::Skipped}, .fault = error.what()};
  }
}

std::string meaning_of(Note note, const Context& context) {
  const Settings& settings = context.settings();
  std::string limit = fmt::format("max_length ({})", settings.max_length);
  if (settings.task == Task::Seq2Seq || settings.task == Task::Speech) {
    limit += fmt::format(" or max_target_length ({})", settings.max_target_length);
  }
  switch (note) {
    case Note::Skipped:
      return "skipped as broken";
    case Note::Dropped:
      return "dropped as longer than " + limit;
    case Note::EmptyText:
      return "left out for having no text";
    case Note::Cut:
      return "cut to " + limit;
    case Note::NoLabel:
      return "left with no label to train on, and so not used";
    case Note::EmptyAnswer:
      return "found with an empty answer, which teaches the model to stop at once";
    case Note::UnknownToken:
      return "found with characters that the tokenizer does not know";
    case Note::UnusedLabel:
      return fmt::format(
          "found with a label column, which {} does not use (to train a classifier, set task: "
          "sequence_classification)",
          name_of(settings.task));
  }
  return "";
}

// Takes finished jobs in order: stores their examples and counts what happened to them.
class Collector {
 public:
  Collector(const Context& context, StoreWriter& writer) : context_(context), writer_(writer) {}

  void warn(const std::string& message) { findings_.warnings.push_back(message); }
  int64_t rows() const { return findings_.rows; }

  void add(Job& job) {
    const Encoded& encoded = job.encoded;
    if (encoded.end_id) end_ids_.insert(*encoded.end_id);
    if (job.row.passage.present) return add_passage(job);
    if (encoded.format != PromptFormat::Auto) formats_.insert(encoded.format);

    // A row that is left out is counted once, for that.
    std::set<Note> notes(encoded.notes.begin(), encoded.notes.end());
    const bool left_out = !notes.empty() && *notes.begin() < Note::Cut;
    if (left_out) notes = {*notes.begin()};
    for (const Note note : notes) {
      Tally& tally = tallies_[note];
      if (tally.rows++ == 0) tally.first = job.row.place();
      if (note == Note::Skipped && tally.rows <= kSkippedRowsNamed) {
        warn(fmt::format("skipped {}: {}", job.row.place(), encoded.fault));
      }
    }
    if (left_out) {
      ++findings_.rows;
    } else {
      store(std::move(job.record));
    }
  }

  Findings finish(const std::string& name) {
    for (const auto& [note, tally] : tallies_) {
      warn(fmt::format("{} of {} rows {} {}; the first is {}", tally.rows, findings_.rows,
                       tally.rows == 1 ? "was" : "were", meaning_of(note, context_), tally.first));
    }
    check_something_is_left(name);
    findings_.skipped_rows = tallies_[Note::Skipped].rows + tallies_[Note::EmptyText].rows;
    findings_.dropped_rows = tallies_[Note::Dropped].rows;
    findings_.cut_rows = tallies_[Note::Cut].rows;
    findings_.end_ids.assign(end_ids_.begin(), end_ids_.end());
    if (formats_.size() == 1) findings_.prompt_format = *formats_.begin();
    note_template();
    if (is_classification(context_.settings().task)) {
      findings_.class_names = context_.classes().names();
      findings_.num_labels = std::max<int64_t>(std::ssize(findings_.class_names), 1);
    }
    return std::move(findings_);
  }

 private:
  struct Tally {
    int64_t rows = 0;
    std::string first;
  };

  void store(Record record) {
    record.entry.row = findings_.rows++;
    ++examples_;
    labels_ += record.entry.sizes.labels;
    writer_.add(std::move(record));
  }

  void add_passage(const Job& job) {
    const std::vector<int32_t>& ids = job.encoded.example.ids;
    document_.insert(document_.end(), ids.begin(), ids.end());
    const int64_t limit = context_.settings().max_length;
    const bool last = job.row.passage.last;
    auto at = document_.begin();
    while (document_.end() - at > (last ? 0 : limit + 1)) {
      const int64_t left = document_.end() - at;
      // Alone in a piece, the end token would follow nothing and never be trained.
      const int64_t length = left == limit + 1 && limit > 2 ? limit - 1 : std::min(left, limit);
      store(Record({.ids = {at, at + length}, .labels = {at, at + length}}, context_.settings()));
      at += length;
    }
    document_.erase(document_.begin(), at);
  }

  void check_something_is_left(const std::string& name) const {
    if (findings_.rows == 0) refuse("{}: it has no rows", name);
    if (examples_ > 0 && (labels_ > 0 || context_.predicting())) return;
    std::string message =
        fmt::format("{}: {}", name, examples_ == 0 ? "no row is left" : "no token is trainable");
    for (const std::string& warning : findings_.warnings) message += "\n  " + warning;
    if (tallies_.contains(Note::Cut) || tallies_.contains(Note::Dropped)) {
      message += "\n  raise max_length so that the answers fit";
    }
    refuse("{}", message);
  }

  void note_template() {
    const auto& chat_template = context_.chat_template();
    if (chat_template && formats_.contains(PromptFormat::Chat)) {
      findings_.chat_template = chat_template->source;
      if (context_.chat().end_of_turn_id()) return;
      warn(fmt::format(
          "the chat template ({}) ends answers with no single token of this tokenizer, so the "
          "model may not learn to stop; choose a template made for it",
          chat_template->origin));
    } else if (!context_.settings().chat_template.empty() && !context_.predicting()) {
      warn("chat_template is set but no row uses it; for prompts, set prompt_format: chat");
    }
  }

  const Context& context_;
  StoreWriter& writer_;
  Findings findings_;
  std::map<Note, Tally> tallies_;
  std::set<PromptFormat> formats_;
  std::set<int32_t> end_ids_;
  std::vector<int32_t> document_;  // the tokens that do not fill a piece yet
  int64_t examples_ = 0;
  int64_t labels_ = 0;
};

// False at the end of the rows.
bool fill_batch(SourceRows& rows, const Settings& settings, Batch& batch) {
  while (batch.bytes < kBatchBytes) {
    if (settings.task == Task::Speech && batch.jobs.size() == kClipsPerBatch) break;
    Row row;
    if (!rows.next(row)) return false;
    batch.bytes += row.bytes();
    batch.jobs.push_back({.row = std::move(row)});
  }
  return true;
}

}  // namespace

Findings build_examples(const Context& context, const SourceFiles& source, StoreWriter& writer) {
  const Settings& settings = context.settings();
  Collector collector(context, writer);
  SourceRows rows(settings, source, context.predicting() ? Purpose::Prediction : Purpose::Loss,
                  [&](const std::string& message) { collector.warn(message); });
  std::deque<Batch> batches;
  Workers workers(settings.threads);  // after the batches, so that it stops before they go
  std::exception_ptr reading_error;   // waits its turn behind any fault in an earlier row
  int64_t bytes_in_flight = 0;
  auto last_log = std::chrono::steady_clock::now();

  for (bool more = true; more || !batches.empty();) {
    if (more && batches.size() <= 2 * workers.size() && bytes_in_flight < kMaxBytesInFlight) {
      Batch& batch = batches.emplace_back();
      try {
        more = fill_batch(rows, settings, batch);
      } catch (const InputError&) {
        reading_error = std::current_exception();
        more = false;
      }
      bytes_in_flight += batch.bytes;
      batch.done = workers.submit([&context, &batch] {
        for (Job& job : batch.jobs) run_job(context, job);
      });
      continue;
    }
    batches.front().done.get();
    for (Job& job : batches.front().jobs) collector.add(job);
    bytes_in_flight -= batches.front().bytes;
    batches.pop_front();

    if (settings.on_progress) settings.on_progress();
    if (const auto now = std::chrono::steady_clock::now(); now - last_log > kLogInterval) {
      log::info("tokenizing {}: {} rows so far", source.pattern, collector.rows());
      last_log = now;
    }
  }
  if (reading_error) std::rethrow_exception(reading_error);
  return collector.finish(source.pattern);
}

}  // namespace shardtune::data
