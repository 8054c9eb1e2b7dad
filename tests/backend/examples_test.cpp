// The kernels that a loss over whole examples is made of.

#include <algorithm>
#include <cmath>

#include "backend/formula.h"
#include "backend/kernel_test.h"

namespace shardtune::test {
namespace {

struct SegmentCase {
  const char* name;
  std::vector<int32_t> offsets;
  int64_t rows;
  int64_t cols;
  bool weighted;

  int64_t segments() const { return std::ssize(offsets) - 1; }

  void launch(Rig& rig) const {
    SegmentSumArgs forward{
        .rows = rig.weights("x", rows, cols),
        .weights = weighted ? rig.weights("weights", rows, 1).as<float>() : nullptr,
        .offsets = rig.upload("offsets", offsets),
        .sums =
            rig.output("sums", rig.blank_of(DType::F32, "sums", segments(), cols), kFullPrecision)};
    SegmentSumArgs backward = forward;
    backward.sums = rig.weights("d:sums", segments(), cols);
    backward.rows = rig.output("d:x", rig.blank_of(DType::F32, "d:x", rows, cols), kFullPrecision);
    rig.launch([&] {
      rig.backend().segment_sum(forward);
      rig.backend().segment_sum_backward(backward);
    });
  }

  Grids define(const Grids& in) const {
    const Grid members = Grid::of(segments(), rows, [&](int64_t segment, int64_t row) {
      const bool is_member = row >= offsets[segment] && row < offsets[segment + 1];
      return !is_member ? 0 : weighted ? in.at("weights")(row, 0) : 1;
    });
    return {{"sums", members * in.at("x")}};
  }
};

TEST_P(Kernel, SegmentsAreSummedAndRowsPastThemGetNoGradient) {
  check_all<SegmentCase>({{"one row", {0, 1}, 1, 1, false},
                          {"empty segments and spare rows", {0, 3, 3, 700, 700}, 1000, 1, true},
                          {"several columns", {0, 300, 301}, 304, 4, false}});
}

TEST_P(Kernel, EachRowIsScaledByItsOwnFactor) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kCols = 1032;
  check(
      "rows",
      [&](Rig& rig) {
        const Matrix x = rig.input("x", kRows, kCols, 16);
        const float* factors = rig.weights("factors", kRows, 1).as<float>();
        const Matrix out = rig.output("out", rig.blank("out", kRows, kCols, 8));
        rig.launch([&] { rig.backend().scale_rows(x, factors, out); });
      },
      [&](const Grids& in) -> Grids {
        return {{"out", Grid::of(kRows, kCols, [&](int64_t row, int64_t col) {
                   return in.at("factors")(row, 0) * in.at("x")(row, col);
                 })}};
      });
}

// With a and b from an example's two rows, every operation once:
//   loss = log_sigmoid(a * b) + max(a, b) / 3 + log(1 - e^(-sigmoid(b))), and a second figure a >
//   0.
constexpr Formula kEveryOperation{.step_count = 14,
                                  .figure_count = 2,
                                  .rows_per_example = 2,
                                  .steps = {{{Operation::Operand, 0, 0, 0},
                                             {Operation::Operand, 0, 1, 1},
                                             {Operation::Multiply, 0, 1},
                                             {Operation::LogSigmoid, 2},
                                             {Operation::Max, 0, 1},
                                             {.constant = 3},
                                             {Operation::Divide, 4, 5},
                                             {Operation::Sigmoid, 1},
                                             {.constant = -1},
                                             {Operation::Multiply, 7, 8},
                                             {Operation::LogOneMinusExp, 9},
                                             {Operation::Add, 3, 6},
                                             {Operation::Add, 11, 10},
                                             {Operation::IsPositive, 0}}},
                                  .figures = {12, 13}};

TEST_P(Kernel, AFormulaGivesEachExampleItsFiguresAndGradients) {
  constexpr StepState kState{.inverse_term_count = 0.125F, .loss_scale = 1024};
  constexpr int64_t kRows = 75;  // with half an example of padding
  constexpr int64_t kUsedRows = 70;
  const auto launch = [&](Rig& rig) {
    const auto result = [&](const char* name) {
      return rig.output(name, rig.blank_of(DType::F32, name, kRows, 2), kFullPrecision);
    };
    const Grid present =
        Grid::of(kRows, 1, [&](int64_t row, int64_t) { return row < kUsedRows ? 1 : 0; });
    const FormulaArgs args{.formula = kEveryOperation,
                           .present = rig.weights("present", present),
                           .operands = {rig.weights("x", kRows, 2, 3)},
                           .figures = result("figures"),
                           .state = rig.upload("state", std::vector{kState}),
                           .loss_sum = rig.accumulator("sum", 1, 1, kFullPrecision),
                           .gradients = {result("d:x")}};
    rig.note("d:sum", Grid(1, 1, kState.gradient_seed()));
    rig.launch([&] { rig.backend().formula(args); });
  };
  check("every operation", launch, [&](const Grids& in) -> Grids {
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    Grid figures(kRows, 2);
    Grid sum(1, 1);
    for (int64_t row = 0; row < kUsedRows; row += 2) {
      const double a = in.at("x")(row, 0);
      const double b = in.at("x")(row + 1, 1);
      sum(0, 0) += figures(row, 0) =
          std::log(sigmoid(a * b)) + std::max(a, b) / 3 + std::log(1 - std::exp(-sigmoid(b)));
      figures(row, 1) = a > 0 ? 1 : 0;
    }
    return {{"figures", figures}, {"sum", sum}};
  });
}

}  // namespace
}  // namespace shardtune::test
