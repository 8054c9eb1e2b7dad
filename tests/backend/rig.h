#pragma once
// The buffers of one run of a kernel. Memory starts as NaN, with guards on both sides, and every
// byte that the test has not handed to the kernel must come back unchanged.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/grid.h"

namespace shardtune::test {

using Grids = std::map<std::string, Grid>;

// A bound on the relative norm of an error.
struct Tolerance {
  // In units of the activations' largest rounding error. Rounding a matrix once costs about 0.4,
  // and independent roundings add in squares.
  double units = 1;
  // fp32 sums in another order stay well under this. TF32 products, at 4e-4, do not.
  double least = 2e-5;

  double in(DType dtype) const;
};
inline constexpr Tolerance kExact{0, 0};
// For an fp32 result that no narrower type should have touched.
inline constexpr Tolerance kFullPrecision{0};

struct Result {
  std::string name;
  Grid values;
  Tolerance tolerance;
};

class Rig {
 public:
  // Activations are rounded to `precision`, so that two back ends can see the same numbers.
  Rig(Backend& backend, DType precision, bool captured = false)
      : backend_(backend), precision_(precision), captured_(captured) {}

  Backend& backend() { return backend_; }
  DType precision() const { return precision_; }
  // Runs `work`, as a captured graph if the rig was made so.
  void launch(const std::function<void()>& work);

  // Activations, with `gap` more columns between rows. Fill a buffer before any kernel writes it.
  Matrix blank(const std::string& name, int64_t rows, int64_t cols, int64_t gap = 0);
  Matrix blank_of(DType dtype, const std::string& name, int64_t rows, int64_t cols,
                  int64_t gap = 0);
  // Fills `matrix`, and records what it holds under `name`.
  Matrix fill(const std::string& name, Matrix matrix, const Grid& values);
  Matrix randomize(const std::string& name, Matrix matrix, double deviation = 1);
  Matrix input(const std::string& name, int64_t rows, int64_t cols, int64_t gap = 0,
               double deviation = 1);
  // Contiguous fp32 values that are not rounded.
  Matrix weights(const std::string& name, const Grid& values);
  Matrix weights(const std::string& name, int64_t rows, int64_t cols, double deviation = 1);
  template <typename T>
  T* upload(const std::string& name, const std::vector<T>& values) {
    return static_cast<T*>(upload_bytes(name, values.data(), values.size() * sizeof(T)));
  }
  // Records an input that lies on the device in some other form.
  void note(const std::string& name, Grid values) { inputs_[name] = std::move(values); }

  // Each of these lets the kernels write the matrix.
  Matrix scratch(Matrix matrix);
  Matrix output(const std::string& name, Matrix matrix, Tolerance tolerance = {});
  // The result is the difference from what the matrix holds now.
  Matrix change(const std::string& name, Matrix matrix, Tolerance tolerance = {});
  // A weight gradient that already holds something.
  float* accumulator(const std::string& name, int64_t rows, int64_t cols, Tolerance tolerance);
  // finish() checks that the matrix is all zeros.
  void zeros(const std::string& name, Matrix matrix);
  Workspace workspace(int64_t bytes);

  // Waits for the kernels, and reads the outputs in the order of their declaration.
  std::vector<Result> finish();
  // What finish() found wrong: stray writes, and zeros that are not.
  const std::vector<std::string>& faults() const { return faults_; }
  const Grids& inputs() const { return inputs_; }

 private:
  struct Buffer {
    std::string name;
    Memory device;
    Matrix matrix;
    std::vector<std::byte> before;
    std::vector<std::byte> after;
  };
  struct Output {
    std::string name;
    Matrix matrix;
    Tolerance tolerance;
    std::optional<Grid> start;
  };

  void* upload_bytes(const std::string& name, const void* values, size_t bytes);
  Buffer& buffer_of(const Matrix& matrix);
  void send(Buffer& buffer);
  // The same elements in the host's copy of their buffer.
  Matrix before(const Matrix& matrix);
  Matrix after(const Matrix& matrix);
  void find_stray_writes();

  Backend& backend_;
  DType precision_;
  bool captured_;
  std::vector<Buffer> buffers_;
  std::vector<Matrix> writable_;
  std::vector<Output> outputs_;
  std::vector<Output> zeros_;
  std::vector<std::string> faults_;
  Grids inputs_;
};

// Random numbers that depend on the name alone.
Grid normal(const std::string& name, int64_t rows, int64_t cols, double deviation = 1);
std::vector<int32_t> integers_below(int64_t limit, int64_t count, const std::string& name);

}  // namespace shardtune::test
