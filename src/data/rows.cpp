#include "data/rows.h"

#include <optional>
#include <utility>

#include "core/error.h"
#include "data/encoding/columns.h"
#include "data/read_meter.h"
#include "data/readers/formats.h"

namespace shardtune::data {

namespace {

Regex compile_label_pattern(const std::string& expression) {
  try {
    Regex pattern(expression, Regex::Mode::Text);
    if (pattern.group_count() > 0) return pattern;
  } catch (const InputError& error) {
    refuse("label_pattern: {}", error.what());
  }
  refuse("label_pattern {} has no group; put brackets around the label, as in LABEL=(\\S+)",
         expression);
}

}  // namespace

SourceFiles find_source_files(const Source& source, bool takes_clips) {
  SourceFiles found{source.files, source.rows, !source.rows.empty()};
  if (found.is_from_hub) return found;
  const Warn warn = [&](const std::string& message) { found.warnings.push_back(message); };
  for (const Path& path : find_files(source.files, warn, takes_clips))
    found.files.push_back({path});
  if (!source.labels_files.empty()) found.labels_files = find_files(source.labels_files, warn);
  return found;
}

SourceRows::SourceRows(const Context& context, const SourceFiles& source, Warn warn)
    : context_(context),
      source_(source),
      options_{.text_by_lines =
                   !context.layout().reads_documents || context.predicting() || source.is_from_hub,
               .encoding = context.settings().encoding,
               .warn = std::move(warn),
               .takes_clips = context.layout().reads_clips && context.predicting()} {
  const Settings& settings = context.settings();
  const RowLayout& layout = context.layout();
  options_.columns = {"input_ids", "messages", "conversations"};
  for (const Names* names : {&layout.inputs, &layout.targets, &layout.labels, &layout.others})
    options_.columns.insert(options_.columns.end(), names->begin(), names->end());
  if (context.predicting()) return;
  if (!source.labels_files.empty()) {
    read_labels();
  } else if (!settings.label_pattern.empty()) {
    pattern_ = compile_label_pattern(settings.label_pattern);
  }
}

bool SourceRows::next(Row& row) {
  while (!reader_ || !next_of_slice(row) || is_past_max_samples(row)) {
    if (next_file_ == source_.files.size()) return false;
    row = {};
    rows_read_ = rows_of_file_ = 0;
    reader_ = open_rows(source_.files[next_file_++].path, options_);
  }
  note_read(row.bytes());
  if (row.origin->is_fasta && row.fault.empty()) {
    row.cells.back().text = tidy_residues(row.cells.back().text);
    add_label(row);
  } else if (!row.origin->is_fasta && !labels_by_id_.empty()) {
    refuse("{}: it is not FASTA, so it cannot take labels from {}", row.origin->file,
           source_.labels_files[0].string());
  } else if (!row.origin->is_fasta && pattern_ && options_.warn &&
             !std::exchange(warned_of_pattern_, true)) {
    options_.warn(row.origin->file + ": it is not FASTA, so label_pattern does not apply to it");
  }
  return true;
}

bool SourceRows::next_of_slice(Row& row) {
  const FileRows& slice = source_.files[next_file_ - 1];
  while (rows_read_ < slice.end && reader_->next(row)) {
    if (rows_read_++ >= slice.first) return true;
    row = {};
  }
  return false;
}

bool SourceRows::is_past_max_samples(const Row& row) {
  const std::optional<int64_t> most = context_.settings().max_samples;
  if (!most || context_.predicting() || ++rows_of_file_ <= *most) return false;
  if (row.passage.present) {
    refuse("{}: it is one document, which max_samples cannot cut; remove that key",
           row.origin->file);
  }
  if (options_.warn) {
    options_.warn(fmt::format("{}: max_samples is {}, so this row and those after it are not read",
                              row.place(), *most));
  }
  return true;
}

void SourceRows::read_labels() {
  for (const Path& path : source_.labels_files) {
    const auto reader =
        read_fasta(TextInput(path.string(), file_bytes(path), options_.warn, options_.encoding));
    for (Row row; reader->next(row); row = {}) {
      if (!row.fault.empty()) refuse("{}: {}", row.place(), row.fault);
      const std::string& id = row.cells.front().text;
      if (!labels_by_id_.emplace(id, row.cells.back().text).second) {
        refuse("{}: the id {} appears twice", row.place(), excerpt(id));
      }
    }
  }
}

void SourceRows::add_label(Row& row) const {
  const Names& names = context_.layout().labels;
  const std::string name = names.empty() ? "label" : names.front();
  if (pattern_) {
    const std::string& header = row.find("header")->text;
    auto label = pattern_->search(header, 1);
    if (!label) label = pattern_->search(">" + header, 1);
    if (label) return row.cells.push_back({name, Cell::Kind::Untyped, *label});
    row.fault = fmt::format("label_pattern does not match the header {}", excerpt(header));
  } else if (!labels_by_id_.empty()) {
    const std::string& id = row.cells.front().text;
    const auto found = labels_by_id_.find(id);
    if (found != labels_by_id_.end()) {
      return row.cells.push_back({name, Cell::Kind::Untyped, found->second});
    }
    row.fault = fmt::format("{} has no labels for the id {}", source_.labels_files[0].string(),
                            excerpt(id));
  }
}

}  // namespace shardtune::data
