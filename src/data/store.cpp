#include "data/store.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/hash.h"

namespace shardtune::data {
namespace {

template <typename T>
T take(std::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

// Writes or reads the same fields in the same order, so one function lists them for both.
struct Packer {
  template <typename T>
  void number(const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  template <typename Sequence>
  void array(const Sequence& values) {
    number(static_cast<uint32_t>(values.size()));
    if (values.empty()) return;
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]);
  }
  void strings(const std::vector<std::string>& values) {
    number(static_cast<uint32_t>(values.size()));
    for (const std::string& value : values) array(value);
  }
  std::string bytes;
};

struct Unpacker {
  template <typename T>
  void number(T& value) {
    value = take<T>(bytes);
  }
  template <typename Sequence>
  void array(Sequence& values) {
    values.resize(take<uint32_t>(bytes));
    if (values.empty()) return;
    std::memcpy(values.data(), bytes.data(), values.size() * sizeof values[0]);
    bytes.remove_prefix(values.size() * sizeof values[0]);
  }
  void strings(std::vector<std::string>& values) {
    values.resize(take<uint32_t>(bytes));
    for (std::string& value : values) array(value);
  }
  std::string_view bytes;
};

void transfer_findings(auto& archive, auto& findings) {
  archive.number(findings.rows);
  archive.number(findings.skipped_rows);
  archive.number(findings.dropped_rows);
  archive.number(findings.cut_rows);
  archive.strings(findings.warnings);
  archive.number(findings.prompt_format);
  archive.array(findings.chat_template);
  archive.array(findings.end_ids);
  archive.number(findings.num_labels);
  archive.strings(findings.class_names);
}

void transfer_example(auto& archive, auto& example) {
  archive.array(example.ids);
  archive.array(example.source);
  archive.number(example.target);
  archive.array(example.prompt);
  archive.array(example.reference);
  archive.array(example.audio);
  archive.array(example.id);
}

uint64_t hash_ids(const std::vector<int32_t>& ids, uint64_t seed) {
  return hash_bytes(ids.data(), ids.size() * sizeof(int32_t), seed);
}

std::FILE* open_temporary(std::string& pattern) {
  const int descriptor = ::mkstemps(pattern.data(), static_cast<int>(std::strlen(".tmp")));
  return descriptor < 0 ? nullptr : ::fdopen(descriptor, "w+b");
}

}  // namespace

int32_t count_labels(const Example& example, Task task) {
  const int64_t first = std::min<int64_t>(label_shift(task), std::ssize(example.labels));
  return static_cast<int32_t>(std::count_if(example.labels.begin() + first, example.labels.end(),
                                            [](int32_t label) { return label != kIgnoredLabel; }));
}

Record::Record(const Example& example, const Settings& settings, uint64_t audio_hash) {
  const bool is_speech = settings.task == Task::Speech;
  entry.row = example.row;
  entry.sizes = {.tokens = static_cast<int32_t>(example.ids.size()),
                 .source_tokens = static_cast<int32_t>(is_speech ? settings.model.audio_frames / 2
                                                                 : std::ssize(example.source)),
                 .labels = count_labels(example, settings.task)};
  const uint64_t source_hash = hash_ids(example.source, audio_hash);
  entry.input_hash = hash_ids(example.prompt.empty() ? example.ids : example.prompt, source_hash);
  entry.hash = hash_bytes(&example.target, sizeof(float),
                          hash_ids(example.labels, hash_ids(example.ids, source_hash)));

  Packer packer;
  transfer_example(packer, example);
  const bool labels_are_ids = example.labels == example.ids;  // which halves a text corpus
  packer.number(labels_are_ids);
  if (!labels_are_ids) packer.array(example.labels);
  bytes = std::move(packer.bytes);
}

std::shared_ptr<const Store> Store::open(const Path& path) {
  if (::access(path.c_str(), R_OK) != 0) return nullptr;
  MappedFile file(path);
  const std::string_view bytes = file.contents();
  if (bytes.size() < sizeof(Trailer) + sizeof(uint64_t)) return nullptr;
  const size_t checked = bytes.size() - sizeof(uint64_t);
  std::string_view checksum = bytes.substr(checked);
  if (take<uint64_t>(checksum) != hash_text(bytes.substr(0, checked))) return nullptr;
  return std::shared_ptr<const Store>(new Store(std::move(file)));
}

Store::Store(MappedFile file) : file_(std::move(file)) {
  const std::string_view bytes = file_.contents();
  std::string_view end = bytes.substr(bytes.size() - sizeof(Trailer) - sizeof(uint64_t));
  trailer_ = take<Trailer>(end);
  Unpacker unpacker{bytes.substr(trailer_.index_offset + size() * sizeof(Record::Entry))};
  transfer_findings(unpacker, findings_);
}

Record::Entry Store::entry(int64_t index) const {
  ST_ASSERT(index >= 0 && index < size());
  std::string_view bytes =
      file_.contents().substr(trailer_.index_offset + index * sizeof(Record::Entry));
  return take<Record::Entry>(bytes);
}

Example Store::example(int64_t index) const {
  const Record::Entry found = entry(index);
  Unpacker unpacker{file_.contents().substr(found.offset)};
  Example example{.row = found.row};
  transfer_example(unpacker, example);
  if (take<bool>(unpacker.bytes)) {
    example.labels = example.ids;
  } else {
    unpacker.array(example.labels);
  }
  return example;
}

StoreWriter::StoreWriter(const Path& folder, const Settings& settings)
    : path_(folder),
      records_(nullptr, std::fclose),
      index_(nullptr, std::fclose),
      trailer_{.task = static_cast<int64_t>(settings.task),
               .mel_bins = settings.model.mel_bins,
               .audio_frames = settings.model.audio_frames} {
  std::string index_name = folder / "shardtune-XXXXXX.tmp";
  std::string records_name = index_name;
  index_.reset(open_temporary(index_name));
  check(index_ != nullptr);
  ::unlink(index_name.c_str());
  records_.reset(open_temporary(records_name));
  check(records_ != nullptr);
  path_ = records_name;
}

StoreWriter::~StoreWriter() { ::unlink(path_.c_str()); }

void StoreWriter::add(Record record) {
  record.entry.offset = trailer_.index_offset;
  write(records_.get(), record.bytes.data(), record.bytes.size());
  write(index_.get(), &record.entry, sizeof record.entry);
  trailer_.index_offset += std::ssize(record.bytes);
  ++trailer_.examples;
}

std::shared_ptr<const Store> StoreWriter::finish(const Findings& findings, const Path& keep_as) {
  check(std::fseek(index_.get(), 0, SEEK_SET) == 0);
  std::array<char, 1 << 16> block{};
  while (const size_t got = std::fread(block.data(), 1, block.size(), index_.get())) {
    write(records_.get(), block.data(), got);
  }
  check(std::ferror(index_.get()) == 0);

  Packer packer;
  transfer_findings(packer, findings);
  packer.number(trailer_);
  write(records_.get(), packer.bytes.data(), packer.bytes.size());
  check(std::fflush(records_.get()) == 0);
  const uint64_t checksum = hash_text(MappedFile(path_).contents());
  write(records_.get(), &checksum, sizeof checksum);
  check(std::fclose(records_.release()) == 0);

  std::shared_ptr<const Store> store(new Store(MappedFile(path_)));
  if (!keep_as.empty()) {
    // A folder that a group shares should serve the whole group.
    using std::filesystem::perms;
    const perms readers = std::filesystem::status(keep_as.parent_path()).permissions() &
                          (perms::group_read | perms::others_read);
    std::error_code ignored;
    std::filesystem::permissions(path_, readers, std::filesystem::perm_options::add, ignored);
    commit_file(path_, keep_as);
  }
  return store;
}

void StoreWriter::write(std::FILE* file, const void* data, size_t bytes) const {
  check(std::fwrite(data, 1, bytes, file) == bytes);
}

void StoreWriter::check(bool succeeded) const {
  if (succeeded) return;
  fail("{}: cannot write the tokenized data: {}; set SHARDTUNE_CACHE to a folder with room",
       path_.string(), std::strerror(errno));
}

}  // namespace shardtune::data
