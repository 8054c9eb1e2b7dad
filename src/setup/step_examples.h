#pragma once
// One step's examples, and what any of them cost together once prefixes are shared.

#include <optional>
#include <vector>

#include "data/order.h"
#include "graph/sharing.h"
#include "setup/batches.h"

namespace shardtune {

// Its shares hold places in the step, which index_at() turns into the examples' own indices.
class StepExamples {
 public:
  StepExamples(const Examples& examples, const std::vector<data::Item>& items,
               const std::optional<Sharing>& sharing);

  int64_t count() const { return std::ssize(entries_); }
  int64_t index_at(int64_t place) const { return entries_[place].index; }
  const std::vector<Share>& items() const { return items_; }
  bool shares_across_examples() const { return sharing_ && !sharing_->has_dropout; }

  // Puts those that begin alike next to each other.
  Share arranged(Share share) const;
  // What an example adds to a micro-batch in which it follows `before`.
  Bucket sizes_after(std::optional<int64_t> before, int64_t place) const;
  Bucket sizes(const Share& share) const;

 private:
  struct Entry {
    int64_t index = 0;
    Bucket sizes;
    bool is_long = false;
    std::vector<int32_t> first;  // of its sequences
    std::vector<int32_t> last;
  };

  std::optional<Sharing> sharing_;
  std::vector<Entry> entries_;
  std::vector<Share> items_;
};

}  // namespace shardtune
