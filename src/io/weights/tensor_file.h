#pragma once
// One file of tensors, in either format: safetensors, or PyTorch's own.

#include <cstdint>
#include <string>
#include <vector>

#include "core/files.h"
#include "io/tensor.h"

namespace shardtune {

// Where a tensor lies in its file.
struct TensorRecord {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  int64_t offset = 0;            // of its first element, in bytes from the start of the file
  std::vector<int64_t> strides;  // in elements; empty if it is row-major and has no gaps

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

class TensorFile {
 public:
  // Reads the index alone. Refuses a missing, truncated or malformed file.
  explicit TensorFile(Path path);
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;
  ~TensorFile();

  const Path& path() const { return path_; }
  const std::vector<TensorRecord>& records() const { return records_; }
  // Copies part of a tensor's row-major bytes. Safe from several threads.
  void read(const TensorRecord& record, int64_t first_byte, int64_t bytes, void* out) const;

 private:
  void read_at(int64_t offset, int64_t bytes, void* out) const;

  Path path_;
  std::vector<TensorRecord> records_;
  int descriptor_ = -1;
};

// Every tensor of a file that is small enough to hold.
std::vector<NamedTensor> read_tensors(const Path& path);

}  // namespace shardtune
