#include "core/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/output_file.h"

namespace shardtune {
namespace {

class Descriptor {
 public:
  Descriptor(const Path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }
  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void refuse_to_read(const Path& path) {
  refuse("{}: cannot read it: {}", path.string(), std::strerror(errno));
}

[[noreturn]] void fail_to_write(const Path& path) {
  fail("{}: cannot write it: {}", path.string(), std::strerror(errno));
}

}  // namespace

std::string read_file(const Path& path) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) refuse_to_read(path);
  std::string contents;
  std::array<char, 1 << 16> piece{};
  while (const ssize_t got = ::read(file.number(), piece.data(), piece.size())) {
    if (got < 0 && errno != EINTR) refuse_to_read(path);
    if (got > 0) contents.append(piece.data(), got);
  }
  return contents;
}

void commit_file(const Path& temporary, const Path& path) {
  const Descriptor file(temporary, O_RDONLY);
  if (!file.is_open() || ::fsync(file.number()) != 0) fail_to_write(path);
  if (::rename(temporary.c_str(), path.c_str()) != 0) fail_to_write(path);
  // Some network file systems cannot flush a folder; the rename has happened either way.
  const Descriptor folder(path.has_parent_path() ? path.parent_path() : ".", O_RDONLY);
  if (folder.is_open()) ::fsync(folder.number());
}

void write_file(const Path& path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents.data(), contents.size());
  file.commit();
}

Path cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return Path(value != nullptr ? value : "");
  };
  if (Path own = variable("SHARDTUNE_CACHE"); !own.empty()) return own;
  if (const Path xdg = variable("XDG_CACHE_HOME"); !xdg.empty()) return xdg / "shardtune";
  return variable("HOME") / ".cache" / "shardtune";
}

MappedFile::MappedFile(const Path& path) : data_(nullptr, Unmap{0}) {
  const Descriptor file(path, O_RDONLY);
  if (!file.is_open()) refuse_to_read(path);
  if (std::filesystem::is_directory(path)) refuse("{}: it is a folder, not a file", path.string());
  const off_t bytes = ::lseek(file.number(), 0, SEEK_END);
  if (bytes < 0) refuse_to_read(path);
  if (bytes == 0) return;
  void* data = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (data == MAP_FAILED) refuse_to_read(path);
  data_ = {static_cast<char*>(data), Unmap{static_cast<size_t>(bytes)}};
}

void MappedFile::Unmap::operator()(char* data) const { ::munmap(data, bytes); }

}  // namespace shardtune
