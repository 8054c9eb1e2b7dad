#include "text/budget.h"

#include <utility>

#include "core/error.h"

namespace shardtune::text {
namespace {

Budget*& current() {
  thread_local Budget* budget = nullptr;
  return budget;
}

}  // namespace

Budget::Budget(size_t work, const char* refusal)
    : left_(work), refusal_(refusal), outer_(std::exchange(current(), this)) {}

Budget::~Budget() { current() = outer_; }

void Budget::spend(size_t work) {
  Budget* budget = current();
  if (budget == nullptr) return;
  if (work > budget->left_) refuse("{}", budget->refusal_);
  budget->left_ -= work;
}

void Budget::spend(size_t count, size_t work_each) {
  size_t work = 0;
  spend(__builtin_mul_overflow(count, work_each, &work) ? SIZE_MAX : work);
}

}  // namespace shardtune::text
