#pragma once
// A bound on the time and memory that a template or a tokenizer's rules may take. Values charge it
// as they are made, compared and printed, so no operation can forget to.

#include <cstddef>
#include <cstdint>

namespace shardtune::text {

// Work is counted in bytes touched. Evaluating a node or storing an item costs this many.
constexpr size_t kStepCost = 32;

// Applies to the current thread for as long as it lives.
class Budget {
 public:
  Budget(size_t work, const char* refusal);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // Refuses once the thread's budget is spent. With no budget, work is free.
  static void spend(size_t work);
  static void spend(size_t count, size_t work_each);

 private:
  size_t left_;
  const char* refusal_;
  Budget* outer_;
};

}  // namespace shardtune::text
