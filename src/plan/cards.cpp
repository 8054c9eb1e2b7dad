#include "plan/cards.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr auto kCards = std::to_array<Card>({
    {"t4", "T4", 75, 14.5, 65, 320},
    {"a100-40", "A100", 80, 39.3, 312, 1555, true},
    {"a100-80", "A100", 80, 79.1, 312, 2000, true},
    {"l4", "L4", 89, 21.9, 121, 300},
    {"l40s", "L40S", 89, 44.3, 362, 864},
    {"rtx3090", "3090", 86, 23.5, 71, 936},
    {"rtx4090", "4090", 89, 23.5, 165, 1008},
    {"rtx5090", "5090", 120, 31.3, 210, 1792},
    {"h100", "H100", 90, 79.1, 989, 3350, true},
    {"h200", "H200", 90, 139.7, 989, 4800, true, true},
    {"b200", "B200", 100, 178.3, 2250, 8000, true},
});

}  // namespace

std::vector<std::string_view> card_keys() {
  std::vector<std::string_view> keys(kCards.size());
  std::ranges::transform(kCards, keys.begin(), &Card::key);
  return keys;
}

const Card& card_named(std::string_view key) {
  const auto* card = std::ranges::find(kCards, key, &Card::key);
  ST_ASSERT(card != kCards.end());
  return *card;
}

// Laptops and slices of a card have its name, but less memory.
const Card* card_of(const GpuInfo& gpu) {
  std::string words = gpu.name;
  std::ranges::replace(words, '-', ' ');
  const auto* card = std::ranges::find_if(kCards, [&](const Card& known) {
    return has_word(words, known.name) &&
           std::abs(gpu.memory_bytes - known.memory_bytes()) < known.memory_bytes() / 8;
  });
  return card != kCards.end() ? card : nullptr;
}

}  // namespace shardtune
