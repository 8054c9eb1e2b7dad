#include "backend/check/trial.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/random.h"

namespace shardtune {
namespace {

// Infinite if anything is not finite.
double relative_error(const std::vector<float>& found, const std::vector<float>& expected) {
  ST_ASSERT(found.size() == expected.size());
  double gap = 0;
  double size = 1e-30;
  for (size_t i = 0; i < found.size(); ++i) {
    gap += std::pow(double{found[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  return std::isfinite(gap) ? std::sqrt(gap / size) : INFINITY;
}

}  // namespace

std::vector<float> Trial::draw(int64_t count, float deviation) {
  const uint64_t key = draws_++;
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = deviation * random_normal(key, i);
  return values;
}

Matrix Trial::input(int64_t rows, int64_t cols, float deviation, int64_t spare) {
  const DType dtype = backend_.target().dtype;
  const int64_t count = rows * (cols + spare);
  std::vector<float> values = draw(count, deviation);
  std::vector<float> stored(count);
  from_float(values.data(), count, precision_, stored.data());
  to_float(stored.data(), precision_, count, values.data());
  from_float(values.data(), count, dtype, stored.data());
  return {upload(stored.data(), count * size_of(dtype)), dtype, rows, cols, cols + spare};
}

Matrix Trial::floats(int64_t rows, int64_t cols, float deviation) {
  return {upload(draw(rows * cols, deviation)), DType::F32, rows, cols, cols};
}

Workspace Trial::workspace(int64_t bytes) {
  std::byte* data = buffers_.emplace_back(backend_.allocate(bytes, Space::Device)).get();
  backend_.fill(data, 0xff, bytes);
  return {data, bytes};
}

Matrix Trial::output(int64_t rows, int64_t cols) {
  const DType dtype = backend_.target().dtype;
  return {workspace(rows * cols * size_of(dtype)).data, dtype, rows, cols, cols};
}

std::byte* Trial::upload(const void* values, int64_t bytes) {
  std::byte* data = workspace(bytes).data;
  backend_.copy(data, values, bytes);
  backend_.synchronize();
  return data;
}

void Trial::keep(Matrix result) {
  ST_ASSERT(result.stride == result.cols);
  std::vector<float> values(result.rows * result.cols);
  std::vector<std::byte> stored(values.size() * size_of(result.dtype));
  backend_.copy(stored.data(), result.data, std::ssize(stored));
  backend_.synchronize();
  to_float(stored.data(), result.dtype, std::ssize(values), values.data());
  keep(std::move(values));
}

// Eight roundings in a 16-bit type. Sound kernels show about one, and wrong ones hundreds.
double error_limit(DType dtype) {
  if (dtype == DType::F32) return 1e-4;
  return 8 * (dtype == DType::BF16 ? 0x1p-8 : 0x1p-11);
}

KernelCheck compare_with_cpu(Backend& backend, std::string name,
                             const std::function<void(Trial&)>& run) {
  const DType precision = backend.target().dtype;
  KernelCheck check{.name = std::move(name), .limit = error_limit(precision)};
  const std::unique_ptr<Backend> cpu = make_cpu_backend();
  Trial expected(*cpu, precision);
  run(expected);
  try {
    Trial found(backend, precision);
    run(found);
    ST_ASSERT(!found.results().empty() && found.results().size() == expected.results().size());
    for (size_t i = 0; i < found.results().size(); ++i)
      check.error =
          std::max(check.error, relative_error(found.results()[i], expected.results()[i]));
  } catch (const std::runtime_error& error) {
    check.failure = error.what();
  }
  return check;
}

std::string KernelCheck::verdict() const {
  if (!failure.empty()) return fmt::format("FAILED {}: {}", name, failure);
  return fmt::format("{} {}: error {:.1e}, limit {:.1e}", passed() ? "ok" : "WRONG", name, error,
                     limit);
}

}  // namespace shardtune
