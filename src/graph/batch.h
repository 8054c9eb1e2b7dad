#pragma once
// A micro-batch on the host, and the sizes that it runs at.

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace shardtune {

// What a value's rows count. Tokens has one row for a token that sequences share, and WholeTokens
// has one in each of them. In a team, Tokens and OwnLabels are one member's part.
enum class Axis : uint8_t { Tokens, WholeTokens, SourceTokens, Segments, Labels, OwnLabels, Fixed };

// Sequences laid end to end, with no padding. Each is one segment.
struct TokenStream {
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;      // from 0 in each segment
  std::vector<uint32_t> dropout_keys;  // from seed, step, example and position; empty in evaluation
  std::vector<int32_t> offsets{0};     // [segments + 1]
  // For each segment, how long its example's longest sequence is or may grow. Empty for its own.
  std::vector<int32_t> full_lengths;
  // The row in which each token is computed, if prefixes are shared; see graph/sharing.h.
  std::vector<int32_t> computed_rows;
};

// A sequence's part of a cache.
struct CachedKeys {
  std::span<const int32_t> pages;
  int32_t count = 0;  // with those that this batch adds
};

// The sequence that a segment goes on with.
struct Continuation {
  int32_t slot = 0;  // where its layers keep their states
  CachedKeys keys;
  CachedKeys source_keys;
};

struct Draw {
  uint64_t key = 0;
  std::span<const int32_t> seen;  // the sequence so far
};

// In decoding, a segment holds only the new tokens, at their true positions. Its source is empty
// once the encoder has read that.
struct Decoding {
  std::vector<Continuation> segments;
  std::vector<Draw> draws;     // for each of label_rows
  bool reads_prompts = false;  // so each draw is an answer's first token
  bool continues = false;      // The arena and the weights are as the last such batch left them.
};

// One member's part of a batch that a team runs. Each takes as many rows, in the batch's order.
struct Part {
  int32_t member = 0;
  int64_t rows = 0;
  int64_t most_labels = 0;
};

// It may be empty: a rank with nothing to do still takes part in every collective.
struct MicroBatch {
  TokenStream tokens;               // the only stream, or the decoder's
  TokenStream source;               // the encoder's; for speech, one row for each pair of frames
  std::vector<float> features;      // speech: [frames of all segments, mel bins]
  std::vector<int32_t> label_rows;  // the rows of `tokens` that predict something, ascending
  std::vector<int32_t> labels;      // what each predicts, already shifted; kNoLabel if unknown
  // Further numbers by name, each with one for every label or for every segment.
  std::map<std::string, std::vector<float>, std::less<>> columns;
  Decoding decoding;
  Part part;  // set by the engine
};

// The sizes of some examples, or upper bounds on them.
struct Bucket {
  int64_t tokens = 0;  // that are computed
  int64_t source_tokens = 0;
  int64_t segments = 0;
  int64_t labels = 0;
  int64_t longest = 0;
  int64_t longest_source = 0;
  int64_t shared_tokens = 0;  // further ones, in an earlier token's row or on another member
  // No size, but a promise of the batch in hand: it is just this many segments, each `longest`
  // long.
  int64_t full_segments = 0;

  int64_t count(Axis axis) const;
  bool holds(const Bucket& other) const;
  auto operator<=>(const Bucket&) const = default;
};

// The exact sizes of a batch.
Bucket sizes_of(const MicroBatch& batch);

// The sizes of both in one batch.
Bucket together(const Bucket& a, const Bucket& b);

// The larger of each size.
Bucket widest(const Bucket& a, const Bucket& b);

// Rounds sizes up to one of a few buckets, but not past `limits`, which must hold them.
Bucket round_to_bucket(const Bucket& sizes, const Bucket& limits);
// Whether the longest segments are whole tiles. Rows that were cut to max_length usually are.
bool may_have_full_segments(const Bucket& limits);
// `bucket`, with full_segments set if the batch of the sizes `own` fills it with the longest ones.
Bucket noting_full_segments(Bucket bucket, const Bucket& own, const Bucket& limits);
// The CPU gains nothing from few buckets, so it pads only enough to fill its vectors. Padding
// changes how sums round, so no limit cuts it short: a plan has room for its limits padded.
Bucket pad_for_cpu(Bucket sizes);

inline constexpr int64_t kPartRowMultiple = 4;
// The sizes at which each member of a team runs a bucket that shares no prefix.
Bucket part_of(Bucket whole, int members);

}  // namespace shardtune
