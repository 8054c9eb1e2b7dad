#pragma once
// Reading files whole, and writing them so that a crash leaves the old one or the new one.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace shardtune {

using Path = std::filesystem::path;

// Refuses a file that is missing or unreadable, naming it.
std::string read_file(const Path& path);

// Flushes `temporary` to disk, renames it to `path` and flushes the folder.
void commit_file(const Path& temporary, const Path& path);

// Writes under a temporary name, then commits. On failure nothing is left behind.
void write_file(const Path& path, std::string_view contents);

// Where results that can be rebuilt are kept: SHARDTUNE_CACHE, or shardtune in the XDG cache.
Path cache_folder();

// A read-only mapping of a whole file. Refuses like read_file.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  std::string_view contents() const { return {data_.get(), data_.get_deleter().bytes}; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* data) const;
  };
  std::unique_ptr<char, Unmap> data_;
};

}  // namespace shardtune
