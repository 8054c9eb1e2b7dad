#include "data/readers/files.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "data/readers/formats.h"
#include "data/readers/json.h"
#include "data/readers/splits.h"

namespace shardtune::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

enum class Format : uint8_t { Unknown, Json, Csv, Tsv, Fasta, Text, Parquet, Audio };

constexpr auto kExtensions = std::to_array<std::pair<std::string_view, Format>>(
    {{".json", Format::Json},   {".jsonl", Format::Json}, {".ndjson", Format::Json},
     {".csv", Format::Csv},     {".tsv", Format::Tsv},    {".tab", Format::Tsv},
     {".fasta", Format::Fasta}, {".fa", Format::Fasta},   {".faa", Format::Fasta},
     {".fna", Format::Fasta},   {".fas", Format::Fasta},  {".txt", Format::Text},
     {".text", Format::Text},   {".md", Format::Text},    {".parquet", Format::Parquet},
     {".wav", Format::Audio},   {".flac", Format::Audio}, {".mp3", Format::Audio},
     {".ogg", Format::Audio},   {".opus", Format::Audio}, {".aif", Format::Audio},
     {".aiff", Format::Audio},  {".m4a", Format::Audio},  {".aac", Format::Audio}});

// Formats that people have and that we do not read, by their first bytes.
constexpr auto kForeign = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"},
     {"\xd0\xcf\x11\xe0", "an old Excel workbook; save the sheet as CSV"},
     {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"},
     {"\xfd\x37zXZ", "compressed with xz; unpack it, or use gzip"},
     {"BZh91AY", "compressed with bzip2; unpack it, or use gzip"},
     {"ARROW1", "an Arrow file; save the data set as Parquet or JSON Lines"},
     {"\xff\xff\xff\xff", "an Arrow stream; save the data set as Parquet or JSON Lines"},
     {"version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"}});

Format format_by_name(const Path& path) {
  Path name = lower_case(path.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  for (const auto& [extension, format] : kExtensions) {
    if (name.extension() == extension) return format;
  }
  return Format::Unknown;
}

bool is_clip(const Path& path) { return format_by_name(path) == Format::Audio; }

// Plain text beside clips is their transcripts, or notes.
bool may_list_clips(const Path& path) {
  return !is_clip(path) && format_by_name(path) != Format::Text;
}

bool starts_with_json(std::string_view text) {
  text = trim(text.substr(0, kKiB));
  if (text.starts_with('[')) text = trim(text.substr(1));
  return text.starts_with('{') && trim(text.substr(1)).starts_with('"');
}

// What `datasets` writes beside the rows.
bool describes_data(const Path& path) {
  const Path name = path.filename();
  return lower_case(path.stem().string()) == "readme" || name == "dataset_info.json" ||
         name == "dataset_infos.json" || name == "dataset_dict.json";
}

// A glob is the user's own choice of files, and so the way to take several splits on purpose.
void check_splits(const std::string& pattern, const std::vector<Path>& files, const Warn& warn) {
  const std::optional<MixedSplits> mixed = find_mixed_splits(files);
  if (!mixed) return;
  if (mixed->is_certain && fs::is_directory(pattern)) {
    refuse(
        "{}: it holds more than one split of a data set, such as {} and {}; name the file, folder "
        "or glob of one split, or '{}' for them all",
        pattern, mixed->kept.string(), mixed->held_out.string(), (Path(pattern) / "*").string());
  }
  if (!warn) return;
  warn(fmt::format("{}: {} is named like held-out data, but is read together with {}", pattern,
                   mixed->held_out.string(), mixed->kept.string()));
}

void add_folder(const Path& folder, const Warn& warn, bool takes_clips, std::vector<Path>& files) {
  std::vector<Path> found;
  std::vector<Path> clips;
  std::vector<std::string> others;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const Path& path = entry->path();
    const Format format = format_by_name(path);
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (fs::is_directory(path)) {
      continue;
    } else if (format == Format::Audio) {
      if (takes_clips) clips.push_back(path);
    } else if (format == Format::Unknown || describes_data(path)) {
      others.push_back(path.string());
    } else {
      found.push_back(path);
    }
  }
  if (error) refuse("{}: cannot read the folder: {}", folder.string(), error.message());
  if (!clips.empty() && std::ranges::none_of(found, may_list_clips)) {
    others.insert(others.end(), found.begin(), found.end());
    found = std::move(clips);
  }
  files.insert(files.end(), found.begin(), found.end());
  if (!others.empty() && warn) {
    warn(fmt::format("{}: left out {} file(s) not named like data, such as {}", folder.string(),
                     others.size(), *std::min_element(others.begin(), others.end())));
  }
}

std::vector<Path> matches_of(const std::string& pattern) {
  std::error_code ignored;
  if (fs::exists(pattern, ignored)) return {pattern};
  glob_t found{};
  std::vector<Path> matches;
  if (::glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE, nullptr, &found) == 0) {
    matches.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  return matches;
}

}  // namespace

bool is_one_pattern(const std::string& text) {
  return text.find_first_of(",{") == text.find('{') || !matches_of(text).empty();
}

std::vector<Path> find_files(const std::string& pattern, const Warn& warn, bool takes_clips) {
  const std::vector<Path> matches = matches_of(pattern);
  if (matches.empty()) {
    refuse("{}: no such file or folder (relative paths start from {})", pattern,
           fs::current_path().string());
  }
  std::vector<Path> files;
  for (const Path& match : matches) {
    if (fs::is_directory(match)) {
      add_folder(match, warn, takes_clips, files);
    } else {
      files.push_back(match);
    }
  }
  if (files.empty()) {
    refuse("{}: it holds no .jsonl, .json, .csv, .tsv, .txt, .fasta or .parquet file{}", pattern,
           takes_clips ? ", and no clip" : "");
  }
  for (const Path& file : files) {
    if (!fs::is_regular_file(file)) {
      refuse("{}: it is a pipe, a device or a broken link; data must be in a file", file.string());
    }
  }
  std::sort(files.begin(), files.end());
  if (takes_clips && std::ranges::any_of(files, is_clip)) {
    const auto other = std::ranges::find_if_not(files, is_clip);
    if (other == files.end()) return files;
    refuse("{}: it names both clips and {}; name the clips alone, or the file that lists them",
           pattern, other->string());
  }
  check_splits(pattern, files, warn);
  return files;
}

std::unique_ptr<RowReader> open_rows(const Path& path, const ReadOptions& options) {
  if (options.takes_clips && is_clip(path)) return read_clip_as_row(path);
  ByteSource rest = file_bytes(path);
  std::string start = rest();
  const Format named = format_by_name(path);
  if (named == Format::Parquet || (start.starts_with("PAR1") && start.find('\0') < kKiB)) {
    return read_parquet(path);
  }
  for (const auto& [magic, advice] : kForeign) {
    if (start.starts_with(magic)) refuse("{}: it is {}", path.string(), advice);
  }
  if (named == Format::Audio) {
    refuse(
        "{}: it is a clip, which only `predict` with a speech model takes; to train or evaluate, "
        "name the file that lists the clips",
        path.string());
  }

  auto bytes = [start = std::move(start), rest = std::move(rest)]() mutable {
    return start.empty() ? rest() : std::exchange(start, {});
  };
  TextInput input(path.string(), std::move(bytes), options.warn, options.encoding);
  const std::string_view top = input.peek(kKiB).substr(0, kKiB);
  if (named == Format::Json || starts_with_json(top)) return read_json(std::move(input));
  if (named == Format::Csv) return read_csv(std::move(input), options.columns, ',');
  if (named == Format::Tsv) return read_csv(std::move(input), options.columns, '\t');
  if (named == Format::Fasta || (named == Format::Unknown && trim(top).starts_with('>'))) {
    return read_fasta(std::move(input));
  }
  // Spreadsheets save tables as .txt too.
  if (starts_with_header(input, options.columns)) {
    return read_csv(std::move(input), options.columns, '\t');
  }
  if (named != Format::Text) {
    refuse("{}: cannot tell its format; end its name in .jsonl, .csv, .tsv, .fasta or .txt",
           path.string());
  }
  return options.text_by_lines ? read_lines(std::move(input)) : read_document(std::move(input));
}

}  // namespace shardtune::data
