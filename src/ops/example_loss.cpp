// A loss over a few numbers of each example or label. Inputs: which rows are present, then the
// operands.

#include <algorithm>

#include "backend/formula.h"
#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/term.h"

namespace shardtune {

struct Term::Expression {
  FormulaStep step;  // without its arguments' places
  std::string operand;
  std::vector<Term> arguments;
};

Term::Term(double constant)
    : Term(std::make_shared<const Expression>(
          Expression{{.constant = static_cast<float>(constant)}})) {}

Term::Term(Operation operation, const Term& a, const Term& b)
    : Term(std::make_shared<const Expression>(Expression{{operation}, "", {a, b}})) {}

Term Term::operand(std::string name, int sequence, int column) {
  const FormulaStep step{.operation = Operation::Operand,
                         .b = static_cast<uint8_t>(sequence),
                         .column = static_cast<uint8_t>(column)};
  return Term(std::make_shared<const Expression>(Expression{step, std::move(name)}));
}

Term operator+(const Term& a, const Term& b) { return {Operation::Add, a, b}; }
Term operator*(const Term& a, const Term& b) { return {Operation::Multiply, a, b}; }
Term operator/(const Term& a, const Term& b) { return {Operation::Divide, a, b}; }
Term max(const Term& a, const Term& b) { return {Operation::Max, a, b}; }
Term is_positive(const Term& x) { return {Operation::IsPositive, x, x}; }
Term detached(const Term& x) { return {Operation::Detach, x, x}; }
Term exp(const Term& x) { return {Operation::Exp, x, x}; }
Term sigmoid(const Term& x) { return {Operation::Sigmoid, x, x}; }
Term log_sigmoid(const Term& x) { return {Operation::LogSigmoid, x, x}; }
Term log_one_minus_exp(const Term& x) { return {Operation::LogOneMinusExp, x, x}; }

namespace {

constexpr int kPresent = 0;
constexpr int kFirstOperand = 1;

// Lists the steps of some terms, each distinct step once.
struct Listing {
  Formula formula;
  std::vector<std::string> operands;

  uint8_t add(const Term& term) {
    const Term::Expression& expression = term.expression();
    FormulaStep step = expression.step;
    if (step.operation == Operation::Operand) {
      step.a =
          static_cast<uint8_t>(std::ranges::find(operands, expression.operand) - operands.begin());
      if (step.a == operands.size()) operands.push_back(expression.operand);
    } else if (step.operation != Operation::Constant) {
      step.a = add(expression.arguments[0]);
      step.b = add(expression.arguments[1]);
    }
    const auto known = std::span(formula.steps).first(formula.step_count);
    const auto place = std::ranges::find(known, step) - known.begin();
    if (place == formula.step_count) formula.steps.at(formula.step_count++) = step;
    return static_cast<uint8_t>(place);
  }
};

// Forward output: the figures. Backward outputs: each operand's optional gradient.
class ExampleLoss final : public Op {
 public:
  ExampleLoss(const Formula& formula, int operands, bool is_backward)
      : formula_(formula), operands_(operands), is_backward_(is_backward) {}
  std::string_view name() const override { return "head and loss"; }
  bool is_loss() const override { return true; }

  void run(Context& context) const override {
    FormulaArgs args{.formula = formula_, .present = context.input(kPresent)};
    for (int index = 0; index < operands_; ++index) {
      args.operands.at(index) = context.input(kFirstOperand + index);
      if (is_backward_) args.gradients[index] = context.output(index);
    }
    if (is_backward_) {
      args.state = context.step_state();
      args.loss_sum = context.loss_sum();
    } else {
      args.figures = context.output(0);
    }
    context.backend().formula(args);
  }

  void backward(Backward& rule) const override {
    std::vector<Value> inputs = {rule.input(kPresent)};
    std::vector<Value> gradients(operands_);
    for (int index = 0; index < operands_; ++index) {
      inputs.push_back(rule.input(kFirstOperand + index));
      if (rule.wants(kFirstOperand + index) && reaches_loss(index))
        gradients[index] = rule.new_gradient(kFirstOperand + index);
    }
    rule.emit(std::make_shared<ExampleLoss>(formula_, operands_, true), inputs, gradients);
    for (int index = 0; index < operands_; ++index) {
      if (gradients[index]) rule.give(kFirstOperand + index, gradients[index]);
    }
  }

 private:
  // The loss was listed first, so it reads exactly the steps before its own.
  bool reaches_loss(int operand) const {
    return std::ranges::any_of(std::span(formula_.steps).first(formula_.figures[0] + 1),
                               [&](const FormulaStep& step) {
                                 return step.operation == Operation::Operand && step.a == operand;
                               });
  }

  Formula formula_;
  int operands_;
  bool is_backward_;
};

}  // namespace

Value Scope::example_loss(const std::vector<Term>& terms, int64_t sequences,
                          const std::function<Value(const std::string&)>& operand) const {
  return formula_loss(Axis::Segments, terms, sequences, operand);
}

Value Scope::label_loss(const std::vector<Term>& terms,
                        const std::function<Value(const std::string&)>& operand) const {
  return formula_loss(Axis::Labels, terms, 1, operand);
}

Value Scope::formula_loss(Axis axis, const std::vector<Term>& terms, int64_t rows_each,
                          const std::function<Value(const std::string&)>& operand) const {
  Listing listing{{.rows_per_example = static_cast<int>(rows_each)}};
  Formula& formula = listing.formula;
  for (const Term& term : terms) formula.figures.at(formula.figure_count++) = listing.add(term);

  std::vector<Value> inputs = {
      row_scale_input(axis, [axis](const MicroBatch& batch, std::span<float> out) {
        std::fill_n(out.begin(), sizes_of(batch).count(axis), 1.0F);
      })};
  for (const std::string& name : listing.operands) {
    inputs.push_back(operand(name));
    ST_ASSERT(builder_->graph.type(inputs.back()).axis == axis);
  }
  return builder_->emit(block_,
                        std::make_shared<ExampleLoss>(formula, std::ssize(listing.operands), false),
                        inputs, {.axis = axis, .cols = formula.figure_count, .contiguous = true});
}

}  // namespace shardtune
