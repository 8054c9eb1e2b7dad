#include "data/rows.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "data/encoders/columns.h"
#include "data/readers/formats.h"

namespace shardtune::data {

class LabelPattern {
 public:
  explicit LabelPattern(const std::string& pattern) : code_(nullptr, pcre2_code_free) {
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &error, &offset, nullptr));
    if (!code_) {
      std::array<PCRE2_UCHAR, 256> cause{};
      pcre2_get_error_message(error, cause.data(), cause.size());
      refuse("label_pattern {}: {}, at character {}", pattern,
             reinterpret_cast<const char*>(cause.data()), offset);
    }
    uint32_t groups = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_CAPTURECOUNT, &groups);
    if (groups == 0) {
      refuse("label_pattern {} has no group; put brackets around the label, as in LABEL=(\\S+)",
             pattern);
    }
  }

  std::optional<std::string> first_group(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
    const int groups = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), 0, 0, match.get(), nullptr);
    const size_t* ends = pcre2_get_ovector_pointer(match.get());
    if (groups < 2 || ends[2] == PCRE2_UNSET) return std::nullopt;
    return std::string(text.substr(ends[2], ends[3] - ends[2]));
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_;
};

namespace {

// Lower case marks repeats, and a final star the stop codon; neither is a residue of its own.
void tidy_residues(std::string& sequence) {
  if (sequence.size() > 1 && sequence.back() == '*') sequence.pop_back();
  if (sequence.find('<') != std::string::npos) return;  // a token such as <mask>
  for (char& c : sequence) {
    if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
  }
}

}  // namespace

SourceFiles find_source_files(const Source& source) {
  SourceFiles found{.pattern = source.files};
  const Warn warn = [&](const std::string& message) { found.warnings.push_back(message); };
  found.files = find_files(source.files, warn);
  if (!source.labels_files.empty()) found.labels_files = find_files(source.labels_files, warn);
  return found;
}

SourceRows::SourceRows(const Settings& settings, const SourceFiles& source, Purpose purpose,
                       Warn warn)
    : settings_(settings),
      source_(source),
      options_{.columns = known_columns(settings),
               .text_by_lines = settings.task != Task::CausalLm || purpose == Purpose::Prediction,
               .warn = std::move(warn)} {
  if (purpose == Purpose::Prediction) return;
  if (!source.labels_files.empty()) {
    read_labels();
  } else if (!settings.label_pattern.empty()) {
    pattern_ = std::make_shared<LabelPattern>(settings.label_pattern);
  }
}

bool SourceRows::next(Row& row) {
  while (!reader_ || !reader_->next(row)) {
    if (next_file_ == source_.files.size()) return false;
    reader_ = open_rows(source_.files[next_file_++], options_);
  }
  if (row.origin->is_fasta && row.fault.empty()) {
    tidy_residues(row.cells.back().text);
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

void SourceRows::read_labels() {
  for (const Path& path : source_.labels_files) {
    const auto reader = read_fasta(TextInput(path.string(), file_bytes(path), options_.warn));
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
  const std::string name = label_names(settings_).front();
  if (pattern_) {
    const std::string& header = row.find("header")->text;
    auto label = pattern_->first_group(header);
    if (!label) label = pattern_->first_group(">" + header);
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
