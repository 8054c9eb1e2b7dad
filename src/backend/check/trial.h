#pragma once
// The buffers of one self-check on one back end. Numbers are drawn on the host, in the order in
// which they are asked for, so two trials of one case see the same ones.

#include <functional>
#include <vector>

#include "backend/check/self_check.h"

namespace shardtune {

class Trial {
 public:
  // Activations are rounded to `precision`, whatever the back end's own type.
  Trial(Backend& backend, DType precision) : backend_(backend), precision_(precision) {}

  Backend& backend() { return backend_; }

  std::vector<float> draw(int64_t count, float deviation = 1);
  // Activations, with `spare` more columns in each row.
  Matrix input(int64_t rows, int64_t cols, float deviation = 1, int64_t spare = 0);
  // In f32.
  Matrix floats(int64_t rows, int64_t cols, float deviation = 1);
  template <typename T>
  T* upload(const std::vector<T>& values) {
    return reinterpret_cast<T*>(upload(values.data(), std::ssize(values) * sizeof(T)));
  }
  // It starts as NaN.
  Workspace workspace(int64_t bytes);
  Matrix output(int64_t rows, int64_t cols);

  // Waits for the kernels so far, and keeps a result for comparing.
  void keep(Matrix result);
  void keep(std::vector<float> result) { results_.push_back(std::move(result)); }
  const std::vector<std::vector<float>>& results() const { return results_; }

 private:
  std::byte* upload(const void* values, int64_t bytes);

  Backend& backend_;
  DType precision_;
  uint64_t draws_ = 0;
  std::vector<Memory> buffers_;
  std::vector<std::vector<float>> results_;
};

// The error that rounding to `dtype` can explain.
double error_limit(DType dtype);

KernelCheck compare_with_cpu(Backend& backend, std::string name,
                             const std::function<void(Trial&)>& run);

}  // namespace shardtune
