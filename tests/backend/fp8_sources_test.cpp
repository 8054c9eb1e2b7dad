// Norms and activations that write FP8, each with the product that reads it. The CPU runs the plain
// forms.

#include <cmath>

#include "backend/carver.h"
#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

// The rows come in bands, which are compared apart so that none hides a fault in another.
enum Band : uint8_t { kEven, kSpiked, kLateStart, kLargeThin, kBands };
constexpr int64_t kBandRows = 21;
constexpr int64_t kRows = kBands * kBandRows;
constexpr int64_t kOtherWidth = 48;

// A guess from a row's first columns is far too small in two of the bands.
Grid uneven(const std::string& name, int64_t cols) {
  const Grid values = normal(name, kRows, cols);
  return Grid::of(kRows, cols, [&](int64_t row, int64_t col) {
    const int64_t band = row / kBandRows;
    if (band == kSpiked && col >= cols - 40) return 2000 * values(row, col);
    return band == kLateStart && col < 256 ? 0 : values(row, col);
  });
}

Matrix given(Rig& rig, const std::string& name, const Grid& values) {
  return rig.fill(name, rig.blank(name, values.rows(), values.cols(), 8), values);
}

// A linear that reads `cols` columns: in FP8 on a GPU, and plain on the CPU.
class Reader {
 public:
  Reader(Rig& rig, int64_t cols, int parts, bool backward) : rig_(rig), backward_(backward) {
    const int64_t in = backward ? kOtherWidth : cols;
    const int64_t out = backward ? cols / parts : kOtherWidth;
    for (int index = 0; index < parts; ++index) {
      const std::string n = std::to_string(index);
      parts_.push_back({.weight = packed_weight(rig, "w" + n, kNf4, out, in, 1 / std::sqrt(in)),
                        .adapter = random_adapter(rig, n, 16, kRows, in, out, 0)});
    }
    const Target& target = rig.backend().target();
    LinearShape shape = shape_of(parts_, target.dtype, target.kind == DeviceKind::Cuda);
    shape.rows = kRows;
    shape.is_rounded = shape.fp8;
    plain = rig.scratch(rig.blank("plain", kRows, cols + shape.thin_width)).column_range(0, cols);
    if (shape.fp8) {
      const int64_t stride = aligned_stride(cols + shape.thin_width, DType::U8);
      rounded = {{rig.workspace(kRows * stride).data, DType::U8, kRows, cols, stride},
                 reinterpret_cast<float*>(rig.workspace(kRows * size_of(DType::F32)).data)};
    }
    workspace_ = rig.workspace(linear_workspace_bytes(target, shape, backward));
    out_ = rig.blank("y", kRows, kOtherWidth);
    for (int band = 0; band < kBands; ++band)
      rig.output("band " + std::to_string(band), out_.row_range(band * kBandRows, kBandRows),
                 kFp8Product);
  }

  std::vector<LinearPart>& parts() { return parts_; }
  // For a source that writes only one of the two.
  Matrix unless_rounded(int64_t first, int64_t cols) const {
    return rounded.values ? Matrix{} : plain.column_range(first, cols);
  }

  void multiply(Matrix thin) const {
    const bool fp8 = rounded.scales != nullptr;
    const LinearArgs args{.parts = parts_,
                          .in = fp8 ? rounded.values : plain,
                          .thin = thin,
                          .out = out_,
                          .fp8 = fp8,
                          .workspace = workspace_,
                          .in_scales = rounded.scales};
    backward_ ? rig_.backend().linear_backward(args) : rig_.backend().linear(args);
  }

  Matrix plain;
  Fp8Rows rounded;

 private:
  Rig& rig_;
  bool backward_;
  std::vector<LinearPart> parts_;
  Workspace workspace_;
  Matrix out_;
};

void launch_norm(Rig& rig, NormKind kind, int64_t cols, bool backward) {
  Reader reader(rig, cols, 1, false);
  // In one band the thin values outgrow the norm's scale, and still add no more than the weights.
  reader.parts()[0].adapter.scale /= 100;
  const Grid small = normal("thin", kRows, kThinMultiple);
  const Matrix thin =
      rig.weights("thin", Grid::of(kRows, kThinMultiple, [&](int64_t row, int64_t col) {
                    return small(row, col) * (row / kBandRows == kLargeThin ? 100 : 1);
                  }));
  const Norm norm{kind, cols, 1e-5F, rig.weights("gain", 1, cols).as<float>()};
  const Matrix x = given(rig, "x", backward ? normal("x", kRows, cols) : uneven("x", cols));
  const Matrix dy = given(rig, "dy", uneven("dy", cols));
  const Matrix addend = rig.input("addend", kRows, cols);
  rig.output("plain", reader.plain);
  if (backward) {
    rig.backend().norm_backward(norm, x, dy, addend, reader.plain, reader.rounded);
  } else {
    rig.backend().norm(norm, x, reader.plain, reader.rounded);
  }
  reader.multiply(thin);
}

void launch_activation(Rig& rig, int64_t cols, bool gated) {
  Reader reader(rig, cols, 1, false);
  const Matrix thin = rig.blank_of(DType::F32, "thin", kRows, kThinMultiple);
  thin_output(rig, "thin", thin, 0, kThinMultiple);
  rig.backend().activation({.kind = gated ? Activation::Silu : Activation::Gelu,
                            .x = given(rig, "x", uneven("x", cols)),
                            .multiplier = gated ? rig.input("multiplier", kRows, cols) : Matrix{},
                            .out = reader.unless_rounded(0, cols),
                            .next = reader.parts().data(),
                            .thin = thin,
                            .rounded = reader.rounded});
  reader.multiply(thin);
}

void launch_activation_backward(Rig& rig, int64_t cols, bool gated) {
  const int factors = gated ? 2 : 1;
  Reader reader(rig, factors * cols, factors, true);
  for (LinearPart& part : reader.parts()) {
    part.adapter.b_grad =
        rig.accumulator("d:b" + std::to_string(&part - reader.parts().data()), cols, 16, kProduct);
  }
  LinearPart next{.weight = {.layout = {.rows = 8, .cols = cols}},
                  .adapter = random_adapter(rig, " of next", 16, kRows, cols, 8, 0.1F)};
  next.adapter.a_grad = rig.accumulator("d:a", 16, cols, kProduct);
  const int64_t thin_cols = factors * kThinMultiple;
  const Matrix d_thin =
      rig.output("d_thin", rig.blank_of(DType::F32, "d_thin", kRows, thin_cols), kProduct);
  rig.backend().activation_backward(
      {.kind = gated ? Activation::Silu : Activation::Gelu,
       .x = rig.input("x", kRows, cols),
       .multiplier = gated ? rig.input("multiplier", kRows, cols) : Matrix{},
       .d_out = given(rig, "d_out", uneven("d_out", cols)),
       .dx = reader.unless_rounded(0, cols),
       .d_multiplier = gated ? reader.unless_rounded(cols, cols) : Matrix{},
       .next = &next,
       .d_thin = rig.weights("d_thin of next", kRows, kThinMultiple),
       .previous = reader.parts(),
       .previous_thin = rig.weights("thin", kRows, thin_cols),
       .previous_d_thin = d_thin,
       .rounded = reader.rounded});
  reader.multiply(d_thin);
}

TEST_P(Kernel, NormsAndActivationsWriteFp8) {
  if (backend().target().compute_capability != 90 || dtype() != DType::BF16)
    GTEST_SKIP() << "needs bf16 on a Hopper GPU";
  for (const int64_t cols : {80, 2320}) {
    for (const bool other : {false, true}) {
      const auto run = [&](const char* name, const Launch& launch) {
        check(fmt::format("{}, {} wide, {} kind", name, cols, other ? "second" : "first"), launch,
              {});
      };
      const NormKind kind = other ? NormKind::Layer : NormKind::Rms;
      run("norm", [&](Rig& rig) { launch_norm(rig, kind, cols, false); });
      run("norm backward", [&](Rig& rig) { launch_norm(rig, kind, cols, true); });
      run("activation", [&](Rig& rig) { launch_activation(rig, cols, other); });
      run("activation backward", [&](Rig& rig) { launch_activation_backward(rig, cols, other); });
    }
  }
}

}  // namespace
}  // namespace shardtune::test
