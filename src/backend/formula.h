#pragma once
// A loss over a few numbers for each example, as a list of elementwise steps. Every back end
// interprets it with the code below, so an objective needs no kernel of its own.

#include <array>
#include <cmath>

#include "backend/kernel_args.h"

namespace shardtune {

enum class Operation : uint8_t {
  Constant,
  Operand,
  Add,
  Multiply,
  Divide,
  Max,
  IsPositive,
  Detach,
  Exp,
  Sigmoid,
  LogSigmoid,
  LogOneMinusExp,
};

struct FormulaStep {
  Operation operation = Operation::Constant;
  uint8_t a = 0;  // earlier steps; or for Operand, which one, and the row within the example
  uint8_t b = 0;
  uint8_t column = 0;
  float constant = 0;

  bool operator==(const FormulaStep&) const = default;
};

struct Formula {
  static constexpr int kMostSteps = 192;
  static constexpr int kMostOperands = 8;
  static constexpr int kMostFigures = 32;

  int step_count = 0;
  int figure_count = 0;
  int rows_per_example = 1;
  std::array<FormulaStep, kMostSteps> steps{};
  std::array<uint8_t, kMostFigures> figures{};  // steps; the first is the loss
};

// Every matrix is f32, with a row for each segment, or for each label.
struct FormulaArgs {
  Formula formula;
  Matrix present;  // 0 in the rows that pad a bucket
  std::array<Matrix, Formula::kMostOperands> operands;
  Matrix figures;  // optional; an example's are in its first row, and all other rows become zero
  // With a state, the loss is added to *loss_sum, and each of `gradients` that is given is written.
  const StepState* state = nullptr;
  float* loss_sum = nullptr;
  std::array<Matrix, Formula::kMostOperands> gradients;

  ST_HOST_DEVICE int64_t examples() const {
    return ceil_div(present.rows, formula.rows_per_example);
  }
};

namespace formula {

ST_HOST_DEVICE inline float& at(const Matrix& matrix, int64_t row, int64_t column) {
  return static_cast<float*>(matrix.data)[row * matrix.stride + column];
}

ST_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// A step's value, and its derivatives by its two arguments.
struct Linearized {
  float value = 0;
  float by_a = 0;
  float by_b = 0;
};

ST_HOST_DEVICE inline Linearized apply(Operation operation, float a, float b) {
  // A probability that rounds to 1 would have infinite odds.
  constexpr float kNearlyCertain = -1e-7F;
  switch (operation) {
    case Operation::Add:
      return {a + b, 1, 1};
    case Operation::Multiply:
      return {a * b, b, a};
    case Operation::Divide:
      return {a / b, 1 / b, -a / (b * b)};
    case Operation::Max:
      return b >= a ? Linearized{b, 0, 1} : Linearized{a, 1, 0};
    case Operation::IsPositive:
      return {a > 0 ? 1.0F : 0.0F};
    case Operation::Detach:
      return {a};
    case Operation::Exp:
      return {expf(a), expf(a)};
    case Operation::Sigmoid:
      return {sigmoid(a), sigmoid(a) * sigmoid(-a)};
    case Operation::LogSigmoid:
      return {(a < 0 ? a : 0) - log1pf(expf(-fabsf(a))), sigmoid(-a)};
    case Operation::LogOneMinusExp:
      a = a > kNearlyCertain ? kNearlyCertain : a;
      return {logf(-expm1f(a)), -1 / expm1f(-a)};
    case Operation::Constant:
    case Operation::Operand:
      break;
  }
  return {};
}

struct Tape {
  float values[Formula::kMostSteps];
  float gradients[Formula::kMostSteps];
};

ST_HOST_DEVICE inline void clear_outputs(const FormulaArgs& args, int64_t row) {
  for (int column = 0; column < args.figures.cols; ++column) at(args.figures, row, column) = 0;
  for (const Matrix& gradient : args.gradients) {
    for (int column = 0; column < gradient.cols; ++column) at(gradient, row, column) = 0;
  }
}

ST_HOST_DEVICE inline void run_forward(const FormulaArgs& args, int64_t first_row, Tape& tape) {
  for (int i = 0; i < args.formula.step_count; ++i) {
    const FormulaStep step = args.formula.steps[i];
    if (step.operation == Operation::Constant) {
      tape.values[i] = step.constant;
    } else if (step.operation == Operation::Operand) {
      tape.values[i] = at(args.operands[step.a], first_row + step.b, step.column);
    } else {
      tape.values[i] = apply(step.operation, tape.values[step.a], tape.values[step.b]).value;
    }
    tape.gradients[i] = 0;
  }
}

ST_HOST_DEVICE inline void run_backward(const FormulaArgs& args, int64_t first_row, Tape& tape) {
  const int loss = args.formula.figures[0];
  tape.gradients[loss] = args.state->gradient_seed();
  for (int i = loss; i >= 0; --i) {
    const FormulaStep step = args.formula.steps[i];
    if (step.operation == Operation::Operand) {
      if (args.gradients[step.a].data != nullptr)
        at(args.gradients[step.a], first_row + step.b, step.column) += tape.gradients[i];
    } else if (step.operation != Operation::Constant) {
      const Linearized local = apply(step.operation, tape.values[step.a], tape.values[step.b]);
      tape.gradients[step.a] += tape.gradients[i] * local.by_a;
      tape.gradients[step.b] += tape.gradients[i] * local.by_b;
    }
  }
}

// Writes one example's rows of every output, and returns its loss.
ST_HOST_DEVICE inline float run(const FormulaArgs& args, int64_t example, Tape& tape) {
  const Formula& formula = args.formula;
  const int64_t first_row = example * formula.rows_per_example;
  for (int64_t row = first_row;
       row < first_row + formula.rows_per_example && row < args.present.rows; ++row)
    clear_outputs(args, row);
  if (at(args.present, first_row, 0) == 0) return 0;

  run_forward(args, first_row, tape);
  for (int column = 0; column < args.figures.cols; ++column)
    at(args.figures, first_row, column) = tape.values[formula.figures[column]];
  if (args.state != nullptr) run_backward(args, first_row, tape);
  return tape.values[formula.figures[0]];
}

}  // namespace formula
}  // namespace shardtune
