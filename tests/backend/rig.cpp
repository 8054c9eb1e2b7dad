#include "backend/rig.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/hash.h"

namespace shardtune::test {
namespace {

constexpr int64_t kGuardBytes = 4096;
// A run of these bytes is NaN in every floating type.
constexpr std::byte kPoison{0xff};

}  // namespace

double Tolerance::in(DType dtype) const {
  const double unit = dtype == DType::BF16 ? 0x1p-8 : 0x1p-11;
  return dtype == DType::F32 ? least : std::max(least, units * unit);
}

Grid normal(const std::string& name, int64_t rows, int64_t cols, double deviation) {
  return Grid::normal(rows, cols, deviation, hash_text(name));
}

std::vector<int32_t> integers_below(int64_t limit, int64_t count, const std::string& name) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<int32_t>(random_bits(hash_text(name), i) % limit);
  }
  return values;
}

void Rig::launch(const std::function<void()>& work) {
  const std::function<void()> queue = captured_ ? backend_.capture(work) : work;
  queue();
  backend_.synchronize();
}

Matrix Rig::blank(const std::string& name, int64_t rows, int64_t cols, int64_t gap) {
  return blank_of(backend_.target().dtype, name, rows, cols, gap);
}

Matrix Rig::blank_of(DType dtype, const std::string& name, int64_t rows, int64_t cols,
                     int64_t gap) {
  const int64_t bytes = (rows * (cols + gap) * size_of(dtype)) + (2 * kGuardBytes);
  Buffer& buffer = buffers_.emplace_back(Buffer{name, backend_.allocate(bytes, Space::Device)});
  buffer.matrix = {buffer.device.get() + kGuardBytes, dtype, rows, cols, cols + gap};
  buffer.before.resize(bytes);
  std::memset(buffer.before.data(), std::to_integer<int>(kPoison), bytes);
  send(buffer);
  return buffer.matrix;
}

Matrix Rig::fill(const std::string& name, Matrix matrix, const Grid& values) {
  inputs_[name] = values.rounded_to(precision_);
  inputs_[name].write(before(matrix));
  send(buffer_of(matrix));
  return matrix;
}

Matrix Rig::randomize(const std::string& name, Matrix matrix, double deviation) {
  return fill(name, matrix, normal(name, matrix.rows, matrix.cols, deviation));
}

Matrix Rig::input(const std::string& name, int64_t rows, int64_t cols, int64_t gap,
                  double deviation) {
  return randomize(name, blank(name, rows, cols, gap), deviation);
}

Matrix Rig::weights(const std::string& name, const Grid& values) {
  const Matrix matrix = blank_of(DType::F32, name, values.rows(), values.cols());
  values.write(before(matrix));
  send(buffer_of(matrix));
  inputs_[name] = Grid::read(before(matrix));
  return matrix;
}

Matrix Rig::weights(const std::string& name, int64_t rows, int64_t cols, double deviation) {
  return weights(name, normal(name, rows, cols, deviation));
}

void* Rig::upload_bytes(const std::string& name, const void* values, size_t bytes) {
  const Matrix matrix = blank_of(DType::U8, name, 1, static_cast<int64_t>(bytes));
  std::memcpy(before(matrix).data, values, bytes);
  send(buffer_of(matrix));
  return matrix.data;
}

Matrix Rig::scratch(Matrix matrix) { return writable_.emplace_back(matrix); }

Matrix Rig::output(const std::string& name, Matrix matrix, Tolerance tolerance) {
  outputs_.push_back({name, matrix, tolerance});
  return scratch(matrix);
}

Matrix Rig::change(const std::string& name, Matrix matrix, Tolerance tolerance) {
  outputs_.push_back({name, matrix, tolerance, Grid::read(before(matrix))});
  return scratch(matrix);
}

float* Rig::accumulator(const std::string& name, int64_t rows, int64_t cols, Tolerance tolerance) {
  return change(name, weights("earlier " + name, rows, cols), tolerance).as<float>();
}

void Rig::zeros(const std::string& name, Matrix matrix) {
  if (matrix.rows > 0 && matrix.cols > 0) zeros_.push_back({name, scratch(matrix), kExact});
}

Workspace Rig::workspace(int64_t bytes) {
  return {scratch(blank_of(DType::U8, "workspace", 1, bytes)).as<std::byte>(), bytes};
}

std::vector<Result> Rig::finish() {
  for (Buffer& buffer : buffers_) {
    buffer.after.resize(buffer.before.size());
    backend_.copy(buffer.after.data(), buffer.device.get(), std::ssize(buffer.after));
  }
  backend_.synchronize();

  std::vector<Result> results;
  for (const Output& output : outputs_) {
    const Grid values = Grid::read(after(output.matrix));
    results.push_back(
        {output.name, output.start ? values + (-1 * *output.start) : values, output.tolerance});
  }
  for (const Output& output : zeros_) {
    const Grid values = Grid::read(after(output.matrix));
    const std::string mismatch = Grid(values.rows(), values.cols()).mismatch(values, 0);
    if (!mismatch.empty())
      faults_.push_back(fmt::format("{} is not zero: {}", output.name, mismatch));
  }
  find_stray_writes();
  return results;
}

void Rig::find_stray_writes() {
  for (const Matrix& matrix : writable_) {
    const Matrix from = before(matrix);
    const Matrix to = after(matrix);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      std::memcpy(to.row_range(row, 1).data, from.row_range(row, 1).data,
                  matrix.cols * size_of(matrix.dtype));
    }
  }
  for (const Buffer& buffer : buffers_) {
    if (std::memcmp(buffer.before.data(), buffer.after.data(), buffer.after.size()) == 0) continue;
    const Matrix& matrix = buffer.matrix;
    const int64_t byte =
        std::ranges::mismatch(buffer.before, buffer.after).in1 - buffer.before.begin();
    const int64_t element = (byte - kGuardBytes) / size_of(matrix.dtype);
    const int64_t stride = std::max<int64_t>(matrix.stride, 1);
    faults_.push_back(fmt::format("stray write to {} ({} x {}, stride {}), first at ({}, {})",
                                  buffer.name, matrix.rows, matrix.cols, matrix.stride,
                                  element / stride, element % stride));
  }
}

Rig::Buffer& Rig::buffer_of(const Matrix& matrix) {
  const auto found = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    const std::byte* start = buffer.device.get();
    return matrix.data >= start && matrix.data < start + buffer.before.size();
  });
  ST_ASSERT(found != buffers_.end());
  return *found;
}

void Rig::send(Buffer& buffer) {
  backend_.copy(buffer.device.get(), buffer.before.data(), std::ssize(buffer.before));
  backend_.synchronize();
}

Matrix Rig::before(const Matrix& matrix) {
  Buffer& buffer = buffer_of(matrix);
  Matrix host = matrix;
  host.data = buffer.before.data() + (matrix.as<std::byte>() - buffer.device.get());
  return host;
}

Matrix Rig::after(const Matrix& matrix) {
  Buffer& buffer = buffer_of(matrix);
  Matrix host = matrix;
  host.data = buffer.after.data() + (matrix.as<std::byte>() - buffer.device.get());
  return host;
}

}  // namespace shardtune::test
