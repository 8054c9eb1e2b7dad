// The kernels of a layer with a state.

#include <cmath>

#include "backend/kernel_test.h"

namespace shardtune::test {
namespace {

std::vector<int32_t> positions_within(const std::vector<int32_t>& offsets, int64_t rows) {
  std::vector<int32_t> positions(rows);
  for (size_t s = 0; s + 1 < offsets.size(); ++s) {
    for (int32_t row = offsets[s]; row < offsets[s + 1]; ++row) positions[row] = row - offsets[s];
  }
  return positions;
}

struct ConvolveCase {
  const char* name;
  int64_t width;
  std::vector<int32_t> offsets;
  int64_t rows;
  int64_t cols;

  void launch(Rig& rig) const {
    const ConvolveArgs forward{
        .width = width,
        .taps = rig.weights("taps", width, cols).as<float>(),
        .positions = width > 1 ? rig.upload("positions", positions_within(offsets, rows)) : nullptr,
        .x = rig.input("x", rows, cols, 8),
        .out = rig.output("y", rig.blank("y", rows, cols, 16))};
    ConvolveArgs backward = forward;
    backward.backward = true;
    backward.x = rig.input("d:y", rows, cols);
    backward.out = rig.output("d:x", rig.blank("d:x", rows, cols));
    rig.launch([&] {
      rig.backend().convolve(forward);
      rig.backend().convolve(backward);
    });
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> positions = positions_within(offsets, rows);
    return {{"y", Grid::of(rows, cols, [&](int64_t row, int64_t col) {
               double sum = 0;
               for (int64_t d = 0; d < width && d <= positions[row]; ++d)
                 sum += in.at("taps")(d, col) * in.at("x")(row - d, col);
               return sum;
             })}};
  }
};

TEST_P(Kernel, TheShortConvolutionRestartsAtEachSegment) {
  check_all<ConvolveCase>(
      {{"four taps", 4, {0, 1, 3, 3, 30, 35}, 37, 1032}, {"one tap", 1, {0, 9}, 9, 72}});
}

struct DeltaCase {
  const char* name;
  DeltaShape shape;
  std::vector<int32_t> offsets;
  int64_t rows;
  double mean_rate_log = -3;

  // In chunks, five to ten matrices are rounded on the way to a result.
  static constexpr Tolerance kForward{3};
  static constexpr Tolerance kBackward{5};

  int64_t segments() const { return std::ssize(offsets) - 1; }
  int64_t key_cols() const { return shape.key_heads * shape.key_dim; }
  int64_t value_cols() const { return shape.value_heads * shape.value_dim; }

  // Of length 1, and leaning one way, as they do after a SiLU.
  Matrix keys(Rig& rig, const std::string& label) const {
    Grid all = normal(label, rows, key_cols()) + Grid(rows, key_cols(), 0.5);
    for (int64_t index = 0; index < rows * shape.key_heads; ++index) {
      const int64_t col = index % shape.key_heads * shape.key_dim;
      const Grid head = all.block(index / shape.key_heads, 1, col, shape.key_dim);
      all.set_block(index / shape.key_heads, col, (1 / std::sqrt(dot(head, head))) * head);
    }
    return rig.fill(label, rig.blank(label, rows, key_cols(), 8), all);
  }

  DeltaArgs inputs(Rig& rig) const {
    const int64_t heads = shape.value_heads;
    return {shape,
            segments(),
            rig.upload("offsets", offsets),
            rig.weights("rate logs", normal("rates", 1, heads) + Grid(1, heads, mean_rate_log))
                .as<float>(),
            rig.weights("step biases", 1, heads).as<float>(),
            keys(rig, "q"),
            keys(rig, "k"),
            rig.input("v", rows, value_cols(), 16),
            rig.input("a", rows, heads),
            rig.input("b", rows, heads, 8)};
  }

  Workspace workspace(Rig& rig, bool backward) const {
    return rig.workspace(
        delta_workspace_bytes(rig.backend().target(), shape, rows, segments(), backward));
  }

  void launch(Rig& rig) const {
    DeltaArgs forward = inputs(rig);
    DeltaArgs backward = forward;
    forward.out = rig.output("y", rig.blank("y", rows, value_cols(), 8), kForward);
    forward.workspace = workspace(rig, false);
    backward.out = rig.input("d:y", rows, value_cols());
    backward.workspace = workspace(rig, true);
    const auto gradient = [&](const char* label, const Matrix& of) {
      return rig.output(label, rig.blank(label, rows, of.cols, 8), kBackward);
    };
    const DeltaGrads grads{gradient("d:q", forward.q), gradient("d:k", forward.k),
                           gradient("d:v", forward.v), gradient("d:a", forward.a),
                           gradient("d:b", forward.b)};
    rig.launch([&] {
      rig.backend().delta_rule(forward);
      rig.backend().delta_rule_backward(backward, grads);
    });
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> positions = positions_within(offsets, rows);
    Grid y(rows, value_cols());
    for (int64_t head = 0; head < shape.value_heads; ++head) {
      Grid state;
      for (int64_t t = 0; t < offsets.back(); ++t) {
        const auto of_key_head = [&](const char* label) {
          return in.at(label).block(t, 1, head / shape.group() * shape.key_dim, shape.key_dim);
        };
        const double step =
            std::log1p(std::exp(in.at("a")(t, head) + in.at("step biases")(0, head)));
        const double beta = 1 / (1 + std::exp(-in.at("b")(t, head)));
        if (positions[t] == 0) state = Grid(shape.key_dim, shape.value_dim);
        state = std::exp(-std::exp(in.at("rate logs")(0, head)) * step) * state;
        const Grid k = of_key_head("k");
        const Grid v = in.at("v").block(t, 1, head * shape.value_dim, shape.value_dim);
        state = state + beta * k.transposed() * (v + -1 * (k * state));
        y.set_block(t, head * shape.value_dim, of_key_head("q") * state);
      }
    }
    return {{"y", y}};
  }
};

TEST_P(Kernel, TheDeltaRuleRestartsAtEachSegment) {
  check_all<DeltaCase>({
      {"two tokens", {1, 1, 8, 8}, {0, 2}, 2},
      {"small heads around the ends of chunks",
       {2, 4, 16, 24},
       {0, 1, 64, 64, 128, 193, 400, 400},
       411},
      {"whole heads", {1, 2, 128, 128}, {0, 150, 170}, 176},
      {"a short memory", {1, 3, 72, 80}, {0, 130}, 130, 0.5},
  });
}

TEST_P(Kernel, TheDeltaRuleGoesOnFromAKeptState) {
  constexpr int32_t kCut = 70;
  constexpr int32_t kRows = 75;
  const DeltaCase whole{"in two calls", {1, 2, 32, 72}, {0, kRows}, kRows};
  const auto launch = [&](Rig& rig) {
    DeltaArgs all = whole.inputs(rig);
    all.out = rig.output("y", rig.blank("y", kRows, whole.value_cols()), DeltaCase::kForward);
    all.workspace = DeltaCase{"", whole.shape, {0, 0, kRows}, kRows}.workspace(rig, false);
    all.states =
        rig.scratch(rig.blank_of(DType::F32, "states", 6, whole.shape.head_state())).as<float>();
    const int32_t* positions = rig.upload("positions", positions_within(whole.offsets, kRows));
    for (const auto& [first, count] : {std::pair{0, kCut}, {kCut, kRows - kCut}}) {
      DeltaArgs part = all;
      for (Matrix* matrix : {&part.q, &part.k, &part.v, &part.a, &part.b, &part.out})
        *matrix = matrix->row_range(first, count);
      // The sequence keeps its slot, and is first the batch's first segment and then its second.
      part.segments = first == 0 ? 1 : 2;
      part.offsets =
          rig.upload("part", first == 0 ? std::vector{0, count} : std::vector{0, 0, count});
      part.slots = rig.upload("slots", first == 0 ? std::vector{2} : std::vector{0, 2});
      part.positions = positions + first;
      rig.launch([&] { rig.backend().delta_rule(part); });
    }
  };
  check(whole.name, launch, [&](const Grids& in) { return whole.define(in); });
}

}  // namespace
}  // namespace shardtune::test
