#pragma once
// The two lookups in a tokenizer's inner loops.

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace shardtune::text {

// A hash table in one array, keyed by pairs of non-negative numbers.
template <typename Mapped>
class PairMap {
 public:
  const Mapped* find(int32_t first, int32_t second) const {
    const Slot& slot = slots_[place_of(key_of(first, second))];
    return slot.key == kFree ? nullptr : &slot.mapped;
  }

  void set(int32_t first, int32_t second, Mapped mapped) {
    if (2 * ++used_ > slots_.size()) grow();
    const uint64_t key = key_of(first, second);
    slots_[place_of(key)] = {key, mapped};
  }

 private:
  static constexpr uint64_t kFree = UINT64_MAX;
  struct Slot {
    uint64_t key = kFree;
    Mapped mapped{};
  };

  static uint64_t key_of(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

  size_t place_of(uint64_t key) const {
    size_t place = key * 0x9E3779B97F4A7C15ULL >> shift_;
    while (slots_[place].key != key && slots_[place].key != kFree) {
      place = (place + 1) & (slots_.size() - 1);
    }
    return place;
  }

  void grow() {
    --shift_;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != kFree) slots_[place_of(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(2);
  int shift_ = 63;
  size_t used_ = 0;
};

// Finds the words that a text starts with.
class Trie {
 public:
  void add(std::string_view word, int32_t value) {
    int32_t node = 0;
    for (const char letter : word) {
      const auto byte = static_cast<uint8_t>(letter);
      if (const int32_t* child = children_.find(node, byte)) {
        node = *child;
      } else {
        const auto added = static_cast<int32_t>(values_.size());
        children_.set(std::exchange(node, added), byte, added);
        values_.push_back(kNoWord);
      }
    }
    values_[node] = value;
  }

  // Calls visit(length, value) for each, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    int32_t node = 0;
    for (size_t length = 1; length <= text.size(); ++length) {
      const int32_t* child = children_.find(node, static_cast<uint8_t>(text[length - 1]));
      if (child == nullptr) return;
      node = *child;
      if (values_[node] != kNoWord) visit(length, values_[node]);
    }
  }

 private:
  static constexpr int32_t kNoWord = -1;
  PairMap<int32_t> children_;
  std::vector<int32_t> values_ = {kNoWord};
};

}  // namespace shardtune::text
