#include "core/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace shardtune {

Path replaceable(Path path) {
  namespace fs = std::filesystem;
  std::error_code absent;
  // Such as /dev/stdout, which may lead to a plain file.
  const bool names_a_stream = fs::read_symlink(path, absent).string().starts_with("/proc/");
  if (names_a_stream || fs::is_other(path, absent))
    refuse("{} is a device or a stream, and would be replaced; give a plain file", path.string());
  return path;
}

OutputFile::OutputFile(Path path)
    : path_(replaceable(std::move(path))),
      temporary_(fmt::format("{}.{}{}", path_.string(), ::getpid(), kTemporarySuffix)),
      descriptor_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("{}: cannot write it: {}", path_.string(), std::strerror(errno));
}

OutputFile::~OutputFile() {
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

void OutputFile::append(const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t written =
        ::write(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (written < 0 && errno != EINTR) {
      fail("{}: cannot write it: {}", path_.string(), std::strerror(errno));
    }
    if (written > 0) done += written;
  }
}

void OutputFile::commit() { commit_file(temporary_, path_); }

void make_folder(const Path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) refuse("{}: cannot make this folder: {}", folder.string(), error.message());
}

}  // namespace shardtune
