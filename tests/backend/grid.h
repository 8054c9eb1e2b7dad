#pragma once
// Double-precision matrices, in which kernels are defined and their results compared.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backend/matrix.h"

namespace shardtune::test {

class Grid {
 public:
  Grid() = default;
  Grid(int64_t rows, int64_t cols, double value = 0);
  // Element (row, column) is element(row, column).
  static Grid of(int64_t rows, int64_t cols,
                 const std::function<double(int64_t, int64_t)>& element);
  static Grid normal(int64_t rows, int64_t cols, double deviation, uint64_t key);
  // `matrix` is in host memory. Only floating types can be written.
  static Grid read(const Matrix& matrix);
  void write(const Matrix& matrix) const;

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  double& operator()(int64_t row, int64_t column);
  double operator()(int64_t row, int64_t column) const;

  Grid block(int64_t row, int64_t rows, int64_t column, int64_t cols) const;
  void set_block(int64_t row, int64_t column, const Grid& block);
  Grid transposed() const;
  Grid rounded_to(DType dtype) const;

  friend Grid operator+(Grid a, const Grid& b);
  friend Grid operator*(double scale, Grid a);
  friend Grid operator*(const Grid& a, const Grid& b);
  friend double dot(const Grid& a, const Grid& b);

  // Empty if `found` is within `tolerance` of this grid by relative norm, and none of its elements
  // is ten times that far off. Otherwise says how much it differs, and where.
  std::string mismatch(const Grid& found, double tolerance) const;

 private:
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  std::vector<double> values_;
};

}  // namespace shardtune::test
