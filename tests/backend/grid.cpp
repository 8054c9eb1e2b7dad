#include "backend/grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"

namespace shardtune::test {
namespace {

constexpr double kElementSlack = 10;

// The elements that are too far off.
struct Outliers {
  int64_t count = 0;
  int64_t not_finite = 0;
  int64_t first_row = INT64_MAX;
  int64_t last_row = 0;
  int64_t first_column = INT64_MAX;
  int64_t last_column = 0;

  void add(int64_t row, int64_t column, double value) {
    ++count;
    not_finite += std::isfinite(value) ? 0 : 1;
    first_row = std::min(first_row, row);
    last_row = std::max(last_row, row);
    first_column = std::min(first_column, column);
    last_column = std::max(last_column, column);
  }
  std::string describe() const {
    if (count == 0) return "no element stands out";
    return fmt::format("{} far off ({} not finite) within rows {}..{}, columns {}..{}", count,
                       not_finite, first_row, last_row, first_column, last_column);
  }
};

}  // namespace

Grid::Grid(int64_t rows, int64_t cols, double value)
    : rows_(rows), cols_(cols), values_(rows * cols, value) {}

Grid Grid::of(int64_t rows, int64_t cols, const std::function<double(int64_t, int64_t)>& element) {
  Grid grid(rows, cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < cols; ++column) grid(row, column) = element(row, column);
  }
  return grid;
}

Grid Grid::normal(int64_t rows, int64_t cols, double deviation, uint64_t key) {
  return of(rows, cols, [&](int64_t row, int64_t column) {
    return deviation * random_normal(key, (row * cols) + column);
  });
}

Grid Grid::read(const Matrix& matrix) {
  Grid grid(matrix.rows, matrix.cols);
  std::vector<float> floats(matrix.cols);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    to_float(matrix.row_range(row, 1).data, matrix.dtype, matrix.cols, floats.data());
    std::ranges::copy(floats, grid.values_.begin() + (row * matrix.cols));
  }
  return grid;
}

void Grid::write(const Matrix& matrix) const {
  ST_ASSERT(matrix.rows == rows_ && matrix.cols == cols_);
  const std::vector<float> floats(values_.begin(), values_.end());
  for (int64_t row = 0; row < rows_; ++row) {
    from_float(floats.data() + (row * cols_), cols_, matrix.dtype, matrix.row_range(row, 1).data);
  }
}

double& Grid::operator()(int64_t row, int64_t column) { return values_[(row * cols_) + column]; }
double Grid::operator()(int64_t row, int64_t column) const {
  return values_[(row * cols_) + column];
}

Grid Grid::block(int64_t row, int64_t rows, int64_t column, int64_t cols) const {
  return of(rows, cols, [&](int64_t i, int64_t j) { return (*this)(row + i, column + j); });
}

void Grid::set_block(int64_t row, int64_t column, const Grid& block) {
  for (int64_t i = 0; i < block.rows_; ++i) {
    for (int64_t j = 0; j < block.cols_; ++j) (*this)(row + i, column + j) = block(i, j);
  }
}

Grid Grid::transposed() const {
  return of(cols_, rows_, [&](int64_t i, int64_t j) { return (*this)(j, i); });
}

Grid Grid::rounded_to(DType dtype) const {
  std::vector<std::byte> bytes(values_.size() * size_of(dtype));
  const Matrix matrix{bytes.data(), dtype, rows_, cols_, cols_};
  write(matrix);
  return read(matrix);
}

Grid operator+(Grid a, const Grid& b) {
  ST_ASSERT(a.rows_ == b.rows_ && a.cols_ == b.cols_);
  std::ranges::transform(a.values_, b.values_, a.values_.begin(), std::plus());
  return a;
}

Grid operator*(double scale, Grid a) {
  for (double& value : a.values_) value *= scale;
  return a;
}

Grid operator*(const Grid& a, const Grid& b) {
  ST_ASSERT(a.cols_ == b.rows_);
  Grid product(a.rows_, b.cols_);
  for (int64_t k = 0; k < a.cols_; ++k) {
    for (int64_t i = 0; i < a.rows_; ++i) {
      const double factor = a(i, k);
      for (int64_t j = 0; j < b.cols_; ++j) product(i, j) += factor * b(k, j);
    }
  }
  return product;
}

double dot(const Grid& a, const Grid& b) {
  ST_ASSERT(a.rows_ == b.rows_ && a.cols_ == b.cols_);
  return std::inner_product(a.values_.begin(), a.values_.end(), b.values_.begin(), 0.0);
}

std::string Grid::mismatch(const Grid& found, double tolerance) const {
  ST_ASSERT(found.rows_ == rows_ && found.cols_ == cols_);
  const double squares = dot(*this, *this);
  double error_squares = 0;
  double worst = -1;
  int64_t worst_index = 0;
  Outliers outliers;
  for (int64_t row = 0; row < rows_; ++row) {
    const Grid line = block(row, 1, 0, cols_);
    // An element's error follows the size of the terms that were summed, not the size of the sum.
    const double typical =
        std::sqrt(std::max(squares / static_cast<double>(rows_), dot(line, line)) /
                  static_cast<double>(cols_));
    for (int64_t column = 0; column < cols_; ++column) {
      const double value = found(row, column);
      const double error = std::isfinite(value) ? std::abs(value - line(0, column)) : HUGE_VAL;
      error_squares += error * error;
      if (error > worst) {
        worst = error;
        worst_index = (row * cols_) + column;
      }
      if (!(error <= kElementSlack * tolerance * (typical + std::abs(line(0, column))))) {
        outliers.add(row, column, value);
      }
    }
  }
  if (outliers.count == 0 && error_squares <= tolerance * tolerance * squares) return {};
  return fmt::format(
      "{} x {}: relative error {:.3g}, allowed {:.3g}, norm ratio {:.4g}; worst at ({}, {}): found "
      "{:.7g}, expected {:.7g}; {}",
      rows_, cols_, std::sqrt(error_squares / squares), tolerance,
      std::sqrt(dot(found, found) / squares), worst_index / cols_, worst_index % cols_,
      found.values_[worst_index], values_[worst_index], outliers.describe());
}

}  // namespace shardtune::test
