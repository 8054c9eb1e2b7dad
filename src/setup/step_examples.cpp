#include "setup/step_examples.h"

#include <algorithm>
#include <tuple>

namespace shardtune {
namespace {

Bucket with_shared(Bucket sizes, int64_t tokens) {
  sizes.tokens -= tokens;
  sizes.shared_tokens += tokens;
  return sizes;
}

}  // namespace

StepExamples::StepExamples(const Examples& examples, const std::vector<data::Item>& items,
                           const std::optional<Sharing>& sharing)
    : sharing_(sharing) {
  for (const data::Item& item : items) {
    items_.emplace_back();
    for (const int64_t index : item) {
      items_.back().push_back(count());
      entries_.push_back({index, examples.sizes(index)});
    }
  }
  if (!sharing) return;
  for (Entry& entry : entries_) {
    const data::Example example = examples.at(entry.index);
    entry.is_long = sharing->is_long(entry.sizes.longest);
    for (size_t sequence = 0; sequence <= example.breaks.size(); ++sequence) {
      const std::span ids = example.ids_of(sequence);
      entry.sizes = with_shared(entry.sizes, shared_length(entry.last, ids));
      entry.last.assign(ids.begin(), ids.end());
      if (sequence == 0) entry.first = entry.last;
    }
  }
}

Share StepExamples::arranged(Share share) const {
  if (shares_across_examples()) {
    std::ranges::stable_sort(share, {}, [&](int64_t place) {
      return std::tie(entries_[place].is_long, entries_[place].first);
    });
  }
  return share;
}

Bucket StepExamples::sizes_after(std::optional<int64_t> before, int64_t place) const {
  const Entry& entry = entries_[place];
  if (!before || !shares_across_examples() || entries_[*before].is_long != entry.is_long)
    return entry.sizes;
  return with_shared(entry.sizes, shared_length(entries_[*before].last, entry.first));
}

Bucket StepExamples::sizes(const Share& share) const {
  Bucket all;
  std::optional<int64_t> before;
  for (const int64_t place : share) {
    all = together(all, sizes_after(before, place));
    before = place;
  }
  return all;
}

}  // namespace shardtune
