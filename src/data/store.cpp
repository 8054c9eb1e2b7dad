#include "data/store.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/bytes.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/random.h"
#include "data/read_meter.h"

namespace shardtune::data {
namespace {

struct StoredExample {
  Example example;
  bool labels_are_ids = false;  // and are left out, which halves a text corpus

  auto fields() {
    return std::tie(example.ids, example.labels, example.breaks, example.source, example.overflow,
                    example.target, example.prompt, example.reference, example.audio,
                    example.audio_name, example.stretch.first, example.stretch.end, example.id,
                    example.prompt_json, example.columns_json, labels_are_ids);
  }
};

uint64_t hash_ids(const std::vector<int32_t>& ids, uint64_t seed) {
  return hash_bytes(ids.data(), ids.size() * sizeof(int32_t), seed);
}

std::FILE* open_temporary(std::string& pattern) {
  const int descriptor = ::mkstemps(pattern.data(), static_cast<int>(std::strlen(".tmp")));
  return descriptor < 0 ? nullptr : ::fdopen(descriptor, "w+b");
}

}  // namespace

Record::Record(Example example, const Bucket& sizes, uint64_t audio_hash)
    : entry{.row = example.row, .sizes = sizes} {
  // Checkpoints hold these hashes, so they must stay as they are.
  const uint64_t source_hash = hash_ids(example.source, audio_hash);
  entry.input_hash = hash_ids(example.prompt.empty() ? example.ids : example.prompt, source_hash);
  entry.hash = hash_bytes(&example.target, sizeof(float),
                          hash_ids(example.labels, hash_ids(example.ids, source_hash)));

  for (const std::vector<int32_t>* more : {&example.breaks, &example.overflow}) {
    if (!more->empty()) entry.hash = hash_ids(*more, entry.hash);
  }
  if (!example.columns_json.empty()) entry.hash = hash_text(example.columns_json, entry.hash);

  const bool labels_are_ids = example.labels == example.ids;
  if (labels_are_ids) example.labels.clear();
  bytes = to_bytes(StoredExample{std::move(example), labels_are_ids});
}

std::shared_ptr<const Store> Store::open(const Path& path) {
  if (::access(path.c_str(), R_OK) != 0) return nullptr;
  MappedFile file(path);
  const std::string_view bytes = file.contents();
  if (bytes.size() < sizeof(Trailer) + sizeof(uint64_t)) return nullptr;
  const size_t checked = bytes.size() - sizeof(uint64_t);
  note_read(std::ssize(bytes));
  if (from_bytes<uint64_t>(bytes.substr(checked)) != hash_text(bytes.substr(0, checked)))
    return nullptr;
  return std::shared_ptr<const Store>(new Store(std::move(file)));
}

std::shared_ptr<const Store> Store::open_unchecked(const Path& path) {
  return std::shared_ptr<const Store>(new Store(MappedFile(path)));
}

Store::Store(MappedFile file, bool is_temporary)
    : file_(std::move(file)), is_temporary_(is_temporary) {
  const std::string_view bytes = file_.contents();
  trailer_ = from_bytes<Trailer>(bytes.substr(bytes.size() - sizeof(Trailer) - sizeof(uint64_t)));
  findings_ =
      from_bytes<Findings>(bytes.substr(trailer_.index_offset + size() * sizeof(Record::Entry)));
}

Record::Entry Store::entry(int64_t index) const {
  ST_ASSERT(index >= 0 && index < size());
  note_read(sizeof(Record::Entry));
  return from_bytes<Record::Entry>(
      file_.contents().substr(trailer_.index_offset + index * sizeof(Record::Entry)));
}

Example Store::example(int64_t index) const {
  const Record::Entry found = entry(index);
  auto [example, labels_are_ids] = from_bytes<StoredExample>(file_.contents().substr(found.offset));
  example.row = found.row;
  if (labels_are_ids) example.labels = example.ids;
  return std::move(example);
}

StoreWriter::StoreWriter(const Path& folder)
    : path_(folder), records_(nullptr, std::fclose), index_(nullptr, std::fclose) {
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
  trailer_.fingerprint = random_bits(trailer_.fingerprint, record.entry.hash);
  trailer_.longest = std::max(trailer_.longest, record.entry.sizes.longest);
  ++trailer_.examples;
}

std::shared_ptr<const Store> StoreWriter::finish(const Findings& findings, const Path& keep_as) {
  check(std::fseek(index_.get(), 0, SEEK_SET) == 0);
  std::array<char, 1 << 16> block{};
  while (const size_t got = std::fread(block.data(), 1, block.size(), index_.get())) {
    write(records_.get(), block.data(), got);
  }
  check(std::ferror(index_.get()) == 0);

  const std::string end = to_bytes(findings) + to_bytes(trailer_);
  write(records_.get(), end.data(), end.size());
  check(std::fflush(records_.get()) == 0);
  const uint64_t checksum = hash_text(MappedFile(path_).contents());
  write(records_.get(), &checksum, sizeof checksum);
  check(std::fclose(records_.release()) == 0);

  std::shared_ptr<const Store> store(new Store(MappedFile(path_), keep_as.empty()));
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
