#pragma once
// The little of HDF5 that checkpoints use: tensors and texts at paths, in groups made on the way.
// The library is not thread-safe, so each object holds one lock for as long as it lives.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "io/tensor.h"

namespace shardtune {

// Builds a file in memory, so that writing it out, which may fail, is not HDF5's business.
class Hdf5Builder {
 public:
  explicit Hdf5Builder(int64_t expected_bytes);
  ~Hdf5Builder();

  // Each tensor goes to `prefix` + its name.
  void add_tensors(const std::string& prefix, const std::vector<NamedTensor>& tensors);
  void add(const std::string& path, int64_t value);
  void add(const std::string& path, double value);
  void add(const std::string& path, const std::string& text);
  // The file's bytes, valid until the next call.
  std::string_view image();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// HDF5 can crash on a damaged file: check it first.
class Hdf5Reader {
 public:
  explicit Hdf5Reader(const Path& path);
  ~Hdf5Reader();

  // The paths of all datasets that start with `prefix`, without it.
  std::vector<std::string> names(const std::string& prefix) const;
  // In the order in which they were added.
  std::vector<NamedTensor> tensors(const std::string& prefix) const;
  void read(const std::string& path, int64_t& value) const;
  void read(const std::string& path, double& value) const;
  void read(const std::string& path, std::string& text) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
