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
constexpr int64_t kMaxBytesInFlight = 8 * kMiB;
constexpr int64_t kSkippedRowsNamed = 10;
constexpr size_t kOmissionsNamed = 30;
constexpr auto kLogInterval = std::chrono::seconds(15);

struct Job {
  Row row;
  Encoded encoded;
  std::vector<Record> records;
};

struct Batch {
  std::vector<Job> jobs;
  int64_t bytes = 0;
  std::future<void> done;
};

std::vector<Record> records_of(const Context& context, Encoded& encoded) {
  std::vector<Example> examples = std::move(encoded.further);
  examples.insert(examples.begin(), std::move(encoded.example));
  std::vector<Record> records;
  for (Example& example : examples) {
    const Bucket sizes = context.request().encoder->sizes(example);
    if (sizes.labels == 0 && !context.predicting())
      encoded.note(Fate::Kept, "left with no label to train on, and so not used");
    records.emplace_back(std::move(example), sizes, encoded.audio_hash);
  }
  return records;
}

void run_job(const Context& context, Job& job) {
  try {
    job.row.finish();
    job.encoded = encode_row(context, job.row);
    if (job.row.passage.present) return;
    job.records = records_of(context, job.encoded);
    job.row.cells = {};
  } catch (const SettingsError& error) {
    refuse("{}: {}", job.row.place(), error.what());
  } catch (const InputError& error) {
    // A passage is part of a document, which would be wrong without it.
    if (!context.settings().skip_bad_rows || job.row.passage.present) {
      refuse("{}: {}", job.row.place(), error.what());
    }
    job.encoded = {.fault = error.what()};
    job.encoded.note(Fate::Skipped, "skipped as broken");
  }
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
    chats_end_ = chats_end_ || (encoded.format == PromptFormat::Chat && encoded.end_id);
    if (job.row.passage.present) return add_passage(job);
    if (encoded.format != PromptFormat::Auto) formats_.insert(encoded.format);

    // A row that is left out is counted once, for that.
    std::set<Note> notes(encoded.notes.begin(), encoded.notes.end());
    const bool left_out = !notes.empty() && notes.begin()->fate < Fate::Cut;
    if (left_out) notes = {*notes.begin()};
    if (!notes.empty()) ++rows_by_fate_[notes.begin()->fate];
    for (const Note& note : notes) {
      Tally& tally = tallies_[note];
      if (tally.rows++ == 0) tally.first = job.row.place();
      if (!encoded.fault.empty() && tally.rows <= kSkippedRowsNamed) {
        warn(fmt::format("skipped {}: {}", job.row.place(), encoded.fault));
      }
    }
    if (left_out) {
      job.records.clear();
    } else {
      count_omissions(encoded.omissions, job.row);
    }
    store_row(std::move(job.records));
  }

  Findings finish(const std::string& name) {
    for (const auto& [note, tally] : tallies_) {
      warn(fmt::format("{} of {} rows {} {}; the first is {}", tally.rows, findings_.rows,
                       tally.rows == 1 ? "was" : "were", note.what, tally.first));
    }
    for (const auto& [what, lost] : omissions_) {
      warn(fmt::format("{} of {} rows had {}{}{}; the first is {}. {}", lost.rows, findings_.rows,
                       what, lost.names.empty() ? "" : ": ", join(lost.names), lost.first,
                       lost.advice));
    }
    check_something_is_left(name);
    findings_.skipped_rows = rows_by_fate_[Fate::Skipped];
    findings_.dropped_rows = rows_by_fate_[Fate::Dropped];
    findings_.cut_rows = rows_by_fate_[Fate::Cut];
    findings_.end_ids.assign(end_ids_.begin(), end_ids_.end());
    if (formats_.size() == 1) findings_.prompt_format = *formats_.begin();
    findings_.mixes_formats = formats_.size() > 1;
    note_template();
    if (const std::optional<Classes>& classes = context_.classes()) {
      findings_.class_names = classes->names();
      findings_.num_labels = std::max<int64_t>(std::ssize(findings_.class_names), 1);
    }
    return std::move(findings_);
  }

 private:
  struct Tally {
    int64_t rows = 0;
    std::string first;
  };

  struct Lost : Tally {
    std::string_view advice;
    std::vector<std::string> names;
  };

  void count_omissions(const std::vector<Omission>& omissions, const Row& row) {
    std::set<const Omission::Kind*> counted;
    for (const auto& [kind, name, text] : omissions) {
      Lost& lost = omissions_[kind->what];
      if (counted.insert(kind).second && lost.rows++ == 0) {
        lost.first = row.place() + (text.empty() ? "" : ", which loses " + excerpt(text));
        lost.advice = kind->advice;
      }
      if (name.empty() || lost.names.size() > kOmissionsNamed) continue;
      const std::string quoted = "`" + name + "`";
      if (std::ranges::count(lost.names, quoted) > 0) continue;
      lost.names.push_back(lost.names.size() < kOmissionsNamed ? quoted : "and more");
    }
  }

  void store_row(std::vector<Record> records) {
    for (Record& record : records) {
      record.entry.row = findings_.rows;
      ++examples_;
      labels_ += record.entry.sizes.labels;
      writer_.add(std::move(record));
    }
    ++findings_.rows;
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
      const Example piece{.ids = {at, at + length}, .labels = {at, at + length}};
      store_row({Record(piece, context_.request().encoder->sizes(piece))});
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
    if (rows_by_fate_.contains(Fate::Cut) || rows_by_fate_.contains(Fate::Dropped)) {
      message += "\n  raise max_length so that the answers fit";
    }
    refuse("{}", message);
  }

  void note_template() {
    const auto& chat_template = context_.chat_template();
    if (chat_template && formats_.contains(PromptFormat::Chat)) {
      findings_.chat_template = chat_template->source;
      if (chats_end_ || context_.chat().end_of_turn_id()) return;
      warn(fmt::format(
          "the chat template ({}) ends answers with no single token of this tokenizer, so the "
          "model may not learn to stop; choose a template made for it",
          chat_template->origin));
    }
  }

  const Context& context_;
  StoreWriter& writer_;
  Findings findings_;
  std::map<Note, Tally> tallies_;
  std::map<std::string_view, Lost> omissions_;
  std::map<Fate, int64_t> rows_by_fate_;
  std::set<PromptFormat> formats_;
  std::set<int32_t> end_ids_;
  bool chats_end_ = false;
  std::vector<int32_t> document_;  // the tokens that do not fill a piece yet
  int64_t examples_ = 0;
  int64_t labels_ = 0;
};

// False at the end of the rows.
bool fill_batch(SourceRows& rows, size_t most_rows, Batch& batch) {
  while (batch.bytes < kBatchBytes && batch.jobs.size() < most_rows) {
    Row row;
    if (!rows.next(row)) return false;
    batch.bytes += row.bytes();
    batch.jobs.push_back({.row = std::move(row)});
  }
  return true;
}

}  // namespace

Findings build_examples(const Context& context, const SourceFiles& source, StoreWriter& writer) {
  const Request& request = context.request();
  Collector collector(context, writer);
  SourceRows rows(context, source, [&](const std::string& message) { collector.warn(message); });
  std::deque<Batch> batches;
  Workers workers(request.threads);  // after the batches, so that it stops before they go
  std::exception_ptr reading_error;  // waits its turn behind any fault in an earlier row
  int64_t bytes_in_flight = 0;
  auto last_log = std::chrono::steady_clock::now();

  for (bool more = true; more || !batches.empty();) {
    if (more && batches.size() <= 2 * workers.size() && bytes_in_flight < kMaxBytesInFlight) {
      Batch& batch = batches.emplace_back();
      try {
        more = fill_batch(rows, context.layout().rows_per_job, batch);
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

    if (request.on_progress) request.on_progress();
    if (const auto now = std::chrono::steady_clock::now(); now - last_log > kLogInterval) {
      log::info("tokenizing {}: {} rows so far", source.pattern, collector.rows());
      last_log = now;
    }
  }
  if (reading_error) std::rethrow_exception(reading_error);
  return collector.finish(source.pattern);
}

}  // namespace shardtune::data
