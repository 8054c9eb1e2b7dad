#pragma once
// Arithmetic on the numbers of one example or label, written as it is on paper.
// Scope::example_loss or Scope::label_loss turns it into one op, which differentiates it too.

#include <cstdint>
#include <memory>
#include <string>

namespace shardtune {

enum class Operation : uint8_t;

class Term {
 public:
  Term(double constant);  // NOLINT(google-explicit-constructor): so that 1 - x reads as it should
  // An element of a value, in the label's row or in that of the example's `sequence`th segment.
  static Term operand(std::string name, int sequence = 0, int column = 0);

  friend Term operator+(const Term& a, const Term& b);
  friend Term operator*(const Term& a, const Term& b);
  friend Term operator/(const Term& a, const Term& b);
  friend Term operator-(const Term& a) { return -1 * a; }
  friend Term operator-(const Term& a, const Term& b) { return a + -b; }
  // In a tie, `b` gets the gradient.
  friend Term max(const Term& a, const Term& b);
  friend Term min(const Term& a, const Term& b) { return -max(-a, -b); }
  // The same number, with no gradient.
  friend Term detached(const Term& x);
  friend Term exp(const Term& x);
  // 1 or 0, with no gradient.
  friend Term is_positive(const Term& x);
  friend Term sigmoid(const Term& x);
  friend Term log_sigmoid(const Term& x);
  // log(1 - e^x), for x < 0.
  friend Term log_one_minus_exp(const Term& x);

  struct Expression;
  const Expression& expression() const { return *expression_; }

 private:
  Term(Operation operation, const Term& a, const Term& b);
  explicit Term(std::shared_ptr<const Expression> expression)
      : expression_(std::move(expression)) {}

  std::shared_ptr<const Expression> expression_;
};

}  // namespace shardtune
