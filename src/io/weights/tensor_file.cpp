#include "io/weights/tensor_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "io/weights/safetensors.h"
#include "io/weights/torch_file.h"

namespace shardtune {
namespace {

std::vector<TensorRecord> read_index(const Path& path) {
  const MappedFile file(path);
  if (file.contents().starts_with("version https://git-lfs")) {
    refuse("{}: it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
           path.string());
  }
  return path.extension() == ".safetensors" ? parse_safetensors(file.contents(), path.string())
                                            : parse_torch_file(file.contents(), path.string());
}

// Rare, so simple: element by element from a mapping that lasts for this call.
void gather(const Path& path, const TensorRecord& record, int64_t first_byte, int64_t bytes,
            char* out) {
  const MappedFile file(path);
  const int64_t width = size_of(record.dtype);
  for (int64_t done = 0; done < bytes;) {
    int64_t rest = (first_byte + done) / width;
    const int64_t within = (first_byte + done) % width;
    int64_t at = record.offset + within;
    for (size_t axis = record.shape.size(); axis-- > 0; rest /= record.shape[axis]) {
      at += rest % record.shape[axis] * record.strides[axis] * width;
    }
    const int64_t count = std::min(width - within, bytes - done);
    if (at + count > std::ssize(file.contents())) fail("{}: it has shrunk", path.string());
    std::memcpy(out + done, file.contents().data() + at, count);
    done += count;
  }
}

}  // namespace

TensorFile::TensorFile(Path path)
    : path_(std::move(path)),
      records_(read_index(path_)),
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse("{}: cannot read it: {}", path_.string(), std::strerror(errno));
}

TensorFile::~TensorFile() { ::close(descriptor_); }

void TensorFile::read(const TensorRecord& record, int64_t first_byte, int64_t bytes,
                      void* out) const {
  ST_ASSERT(first_byte >= 0 && bytes >= 0 && first_byte + bytes <= record.bytes());
  if (record.strides.empty()) {
    read_at(record.offset + first_byte, bytes, out);
  } else {
    gather(path_, record, first_byte, bytes, static_cast<char*>(out));
  }
}

void TensorFile::read_at(int64_t offset, int64_t bytes, void* out) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done);
    if (got == 0) fail("{}: it has shrunk since it was opened", path_.string());
    if (got < 0 && errno != EINTR) {
      fail("{}: cannot read it: {}", path_.string(), std::strerror(errno));
    }
    if (got > 0) done += got;
  }
}

std::vector<NamedTensor> read_tensors(const Path& path) {
  const TensorFile file(path);
  std::vector<NamedTensor> tensors;
  for (const TensorRecord& record : file.records()) {
    std::vector<std::byte> bytes(record.bytes());
    file.read(record, 0, record.bytes(), bytes.data());
    tensors.push_back({record.name, record.dtype, record.shape, std::move(bytes)});
  }
  return tensors;
}

}  // namespace shardtune
