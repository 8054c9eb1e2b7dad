#include "graph/batch.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {
namespace {

constexpr int64_t kTileRows = 128;  // Products and attention cost the same for any part of a tile.
constexpr int64_t kFewSegments = 64;
constexpr std::array kSizes = {
    &Bucket::tokens,  &Bucket::source_tokens,  &Bucket::segments,     &Bucket::labels,
    &Bucket::longest, &Bucket::longest_source, &Bucket::shared_tokens};

int64_t longest_segment(const TokenStream& stream) {
  int64_t longest = 0;
  for (size_t i = 1; i < stream.offsets.size(); ++i) {
    longest = std::max<int64_t>(longest, stream.offsets[i] - stream.offsets[i - 1]);
  }
  return longest;
}

int64_t power_of_two_above(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

// Leaves `steps` sizes between one power of two and the next.
int64_t round_rows(int64_t rows, int64_t steps) {
  return round_up(rows, std::max(kTileRows, power_of_two_above(rows) / 2 / steps));
}

}  // namespace

int64_t Bucket::count(Axis axis) const {
  switch (axis) {
    case Axis::Tokens:
      return tokens;
    case Axis::WholeTokens:
      return tokens + shared_tokens;
    case Axis::SourceTokens:
      return source_tokens;
    case Axis::Segments:
      return segments;
    case Axis::Labels:
      return labels;
    case Axis::OwnLabels:
      return std::min(labels, tokens);
    case Axis::Fixed:
      break;
  }
  return 1;
}

bool Bucket::holds(const Bucket& other) const {
  return std::ranges::all_of(kSizes, [&](auto size) { return this->*size >= other.*size; });
}

Bucket sizes_of(const MicroBatch& batch) {
  const std::vector<int32_t>& rows = batch.tokens.computed_rows;
  const int64_t computed = rows.empty() ? std::ssize(batch.tokens.ids) : rows.back() + 1;
  return {.tokens = computed,
          .source_tokens = std::ssize(batch.source.ids),
          .segments = std::ssize(batch.tokens.offsets) - 1,
          .labels = std::ssize(batch.label_rows),
          .longest = longest_segment(batch.tokens),
          .longest_source = longest_segment(batch.source),
          .shared_tokens = std::ssize(batch.tokens.ids) - computed};
}

Bucket widest(const Bucket& a, const Bucket& b) {
  Bucket both;
  for (const auto size : kSizes) both.*size = std::max(a.*size, b.*size);
  return both;
}

Bucket together(const Bucket& a, const Bucket& b) {
  return {.tokens = a.tokens + b.tokens,
          .source_tokens = a.source_tokens + b.source_tokens,
          .segments = a.segments + b.segments,
          .labels = a.labels + b.labels,
          .longest = std::max(a.longest, b.longest),
          .longest_source = std::max(a.longest_source, b.longest_source),
          .shared_tokens = a.shared_tokens + b.shared_tokens};
}

Bucket pad_for_cpu(Bucket sizes) {
  constexpr int64_t kRowMultiple = 4;
  if (sizes.tokens == 0) return {};
  sizes.labels = std::max<int64_t>(sizes.labels, 1);
  for (const auto size : {&Bucket::tokens, &Bucket::source_tokens, &Bucket::labels})
    sizes.*size = round_up(sizes.*size, kRowMultiple);
  return sizes;
}

Bucket part_of(Bucket whole, int members) {
  if (members == 1) return whole;
  ST_ASSERT(whole.shared_tokens == 0);
  whole.tokens = round_up(ceil_div(whole.tokens, members), kPartRowMultiple);
  whole.shared_tokens = (members - 1) * whole.tokens;
  return whole;
}

Bucket round_to_bucket(const Bucket& sizes, const Bucket& limits) {
  ST_ASSERT(limits.holds(sizes));
  if (sizes.tokens == 0) return {};
  // Each new segment count or longest length needs an attention plan, which is slow to build,
  // while empty segments and tiles cost next to nothing. So those are rounded far.
  Bucket bucket{.tokens = round_rows(sizes.tokens, 8),
                .source_tokens = round_rows(sizes.source_tokens, 8),
                .segments = std::max(kFewSegments, power_of_two_above(sizes.segments)),
                .labels = round_rows(std::max<int64_t>(sizes.labels, 1), 4),
                .longest = std::max(4 * kTileRows, power_of_two_above(sizes.longest)),
                .longest_source = std::max(4 * kTileRows, power_of_two_above(sizes.longest_source)),
                .shared_tokens = round_rows(sizes.shared_tokens, 1)};
  for (const auto size : kSizes) bucket.*size = std::min(bucket.*size, limits.*size);
  return bucket;
}

bool may_have_full_segments(const Bucket& limits) { return limits.longest % kTileRows == 0; }

Bucket noting_full_segments(Bucket bucket, const Bucket& own, const Bucket& limits) {
  if (may_have_full_segments(limits) && own.tokens == own.segments * limits.longest &&
      own.tokens == bucket.count(Axis::WholeTokens))
    bucket.full_segments = own.segments;
  return bucket;
}

}  // namespace shardtune
