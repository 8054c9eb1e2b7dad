#pragma once
// Arithmetic on the numbers of one example, written as it is on paper. Scope::example_loss turns
// it into one op, which differentiates it too.

#include <cstdint>
#include <memory>
#include <string>

namespace shardtune {

enum class Operation : uint8_t;

class Term {
 public:
  Term(double constant);  // NOLINT(google-explicit-constructor): so that 1 - x reads as it should
  // An element of a value that has a row for each segment: that of the example's `sequence`th.
  static Term operand(std::string name, int sequence = 0, int column = 0);

  friend Term operator+(const Term& a, const Term& b);
  friend Term operator*(const Term& a, const Term& b);
  friend Term operator/(const Term& a, const Term& b);
  friend Term operator-(const Term& a) { return -1 * a; }
  friend Term operator-(const Term& a, const Term& b) { return a + -b; }
  friend Term max(const Term& a, const Term& b);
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
