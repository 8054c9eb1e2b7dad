#pragma once
// The file behind a Dataset: records, an index of them, the findings, and a trailer. It is
// a cache, private to one build of the program.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "core/files.h"
#include "data/dataset.h"

namespace shardtune::data {

// An example in its stored form. Worker threads make these, so that the writer only copies.
struct Record {
  struct Entry {
    uint64_t offset = 0;
    uint64_t input_hash = 0;
    uint64_t hash = 0;
    int64_t row = 0;
    Bucket sizes;
  };

  Record() = default;
  Record(Example example, const Bucket& sizes, uint64_t audio_hash = 0);

  Entry entry;
  std::string bytes;
};

class Store {
 public:
  // Null if the file is missing, cut short or changed in any byte.
  static std::shared_ptr<const Store> open(const Path& path);
  // For a file that another process has just opened or written.
  static std::shared_ptr<const Store> open_unchecked(const Path& path);

  int64_t size() const { return trailer_.examples; }
  bool is_temporary() const { return is_temporary_; }
  // Of all examples, as Dataset has them.
  uint64_t fingerprint() const { return trailer_.fingerprint; }
  int64_t longest() const { return trailer_.longest; }
  const Findings& findings() const { return findings_; }
  Record::Entry entry(int64_t index) const;
  Example example(int64_t index) const;

 private:
  friend class StoreWriter;

  struct Trailer {
    int64_t examples = 0;
    int64_t index_offset = 0;
    uint64_t fingerprint = 0;
    int64_t longest = 0;
  };

  explicit Store(MappedFile file, bool is_temporary = false);

  MappedFile file_;
  bool is_temporary_;
  Trailer trailer_;
  Findings findings_;
};

// Streams records to a temporary file in `folder`, and leaves nothing there unless it finishes.
class StoreWriter {
 public:
  explicit StoreWriter(const Path& folder);
  StoreWriter(const StoreWriter&) = delete;
  StoreWriter& operator=(const StoreWriter&) = delete;
  ~StoreWriter();

  void add(Record record);
  // The file takes the name `keep_as`; with none it lasts as long as the store.
  std::shared_ptr<const Store> finish(const Findings& findings, const Path& keep_as = {});

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  void write(std::FILE* file, const void* data, size_t bytes) const;
  void check(bool succeeded) const;

  Path path_;
  File records_;
  File index_;
  Store::Trailer trailer_;
};

}  // namespace shardtune::data
