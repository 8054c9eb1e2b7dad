#include "setup/batches.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <queue>

#include "backend/kernel_args.h"
#include "core/error.h"
#include "core/random.h"

namespace shardtune {
namespace {

// Beyond this many items, walking through every step would delay the start.
constexpr int64_t kMostItemsToWalk = 500'000;

Bucket with_example(Bucket sizes, const data::Sizes& example) {
  sizes.tokens += example.tokens;
  sizes.source_tokens += example.source_tokens;
  sizes.segments += 1;
  sizes.labels += example.labels;
  sizes.longest = std::max<int64_t>(sizes.longest, example.tokens);
  sizes.longest_source = std::max<int64_t>(sizes.longest_source, example.source_tokens);
  return sizes;
}

int64_t work_of(const Bucket& sizes) { return sizes.tokens + sizes.source_tokens; }

// Ties keep their order, so that every rank sorts alike.
std::vector<int64_t> heaviest_first(const std::vector<int64_t>& work) {
  std::vector<int64_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return work[index]; });
  return order;
}

std::vector<Round> rounds_of(const data::Dataset& dataset, std::vector<std::vector<int64_t>> shares,
                             int world_size) {
  std::vector<Round> rounds(ceil_div(std::ssize(shares), world_size));
  shares.resize(rounds.size() * world_size);
  for (size_t i = 0; i < shares.size(); ++i) {
    Round& round = rounds[i / world_size];
    round.sizes = widest(round.sizes, sizes_of(dataset, shares[i]));
    round.shares.push_back(std::move(shares[i]));
  }
  return rounds;
}

// Each size is the sum of its `count` largest, or for a length the largest.
Bucket limits_of_largest(std::vector<Bucket> parts, int64_t count) {
  Bucket limits;
  for (const Bucket& part : parts) limits = widest(limits, part);
  const auto last = parts.begin() + std::min(count, std::ssize(parts));
  for (const auto size :
       {&Bucket::tokens, &Bucket::source_tokens, &Bucket::segments, &Bucket::labels}) {
    std::ranges::nth_element(parts, last, std::greater(), size);
    limits.*size =
        std::accumulate(parts.begin(), last, int64_t{0},
                        [&](int64_t sum, const Bucket& part) { return sum + part.*size; });
  }
  return limits;
}

void append(TokenStream& stream, std::span<const int32_t> ids, std::optional<uint64_t> key) {
  for (int32_t position = 0; position < std::ssize(ids); ++position) {
    stream.ids.push_back(ids[position]);
    stream.positions.push_back(position);
    if (key) stream.dropout_keys.push_back(static_cast<uint32_t>(random_bits(*key, position)));
  }
  stream.offsets.push_back(static_cast<int32_t>(stream.ids.size()));
}

// For a benchmark's examples, which have no clip.
std::vector<float> noise_features(uint64_t key, const ModelFacts& facts) {
  std::vector<float> features(2 * facts.source_rows * facts.mel_bins);
  for (size_t i = 0; i < features.size(); ++i) features[i] = 2 * random_uniform(key, i) - 1;
  return features;
}

int64_t pooled_row(const std::vector<int32_t>& ids, const ModelFacts& facts) {
  int64_t row = facts.pooling == Pooling::FirstToken ? 0 : std::ssize(ids) - 1;
  while (row > 0 && ids[row] == facts.pad_id) --row;
  return row;
}

void append_labels(MicroBatch& batch, const data::Dataset& dataset, const data::Example& example,
                   const ModelFacts& facts) {
  const int64_t first_row = std::ssize(batch.tokens.ids);
  const bool pools = dataset.task() == Task::SequenceClassification;
  const int shift = data::label_shift(dataset.task());
  for (int64_t i = shift; i < std::ssize(example.labels); ++i) {
    if (example.labels[i] == data::kIgnoredLabel) continue;
    batch.label_rows.push_back(
        static_cast<int32_t>(first_row + (pools ? pooled_row(example.ids, facts) : i - shift)));
    batch.labels.push_back(example.labels[i]);
    if (dataset.findings().num_labels == 1) batch.targets.push_back(example.target);
  }
}

}  // namespace

Bucket sizes_of(const data::Dataset& dataset, std::span<const int64_t> examples) {
  Bucket sizes;
  for (const int64_t example : examples) sizes = with_example(sizes, dataset.sizes(example));
  return sizes;
}

std::vector<Round> deal_step(const data::Dataset& dataset, const std::vector<data::Item>& items,
                             int world_size, int64_t batch_size) {
  std::vector<int64_t> work;
  work.reserve(items.size());
  for (const data::Item& item : items) work.push_back(work_of(sizes_of(dataset, item)));

  // Each item, longest first, joins the lightest share that has room.
  const int64_t share_count = ceil_div(std::ssize(items), world_size * batch_size) * world_size;
  using Load = std::array<int64_t, 3>;  // tokens, the share's index, items
  std::priority_queue<Load, std::vector<Load>, std::greater<>> open;
  for (int64_t share = 0; share < share_count; ++share) open.push({0, share, 0});
  std::vector<std::vector<int64_t>> shares(share_count);
  for (const int64_t item : heaviest_first(work)) {
    const auto [tokens, share, held] = open.top();
    open.pop();
    shares[share].insert(shares[share].end(), items[item].begin(), items[item].end());
    if (held + 1 < batch_size) open.push({tokens + work[item], share, held + 1});
  }
  return rounds_of(dataset, std::move(shares), world_size);
}

std::vector<Round> deal_all(const data::Dataset& dataset, int world_size, int64_t batch_size,
                            const Bucket& limits) {
  std::vector<int64_t> work(dataset.size());
  for (int64_t i = 0; i < dataset.size(); ++i)
    work[i] = work_of(with_example({}, dataset.sizes(i)));

  std::vector<std::vector<int64_t>> shares;
  Bucket sizes;
  for (const int64_t example : heaviest_first(work)) {
    sizes = with_example(sizes, dataset.sizes(example));
    if (shares.empty() || sizes.segments > batch_size || !limits.holds(sizes)) {
      shares.emplace_back();
      sizes = with_example({}, dataset.sizes(example));
      ST_ASSERT(limits.holds(sizes));
    }
    shares.back().push_back(example);
  }
  return rounds_of(dataset, std::move(shares), world_size);
}

Bucket limits_for(const data::Dataset& dataset, int64_t count) {
  std::vector<Bucket> examples(dataset.size());
  for (int64_t i = 0; i < dataset.size(); ++i) examples[i] = with_example({}, dataset.sizes(i));
  return limits_of_largest(std::move(examples), count);
}

Bucket limits_for(const data::Dataset& dataset, const data::Order& order, int64_t steps,
                  int world_size, int64_t batch_size) {
  if (steps * order.items_per_epoch() / order.steps_per_epoch() > kMostItemsToWalk) {
    std::vector<Bucket> items;
    for (int64_t step = 0; step < order.steps_per_epoch(); ++step) {
      for (const data::Item& item : order.items_of_step(step))
        items.push_back(sizes_of(dataset, item));
    }
    return limits_of_largest(std::move(items), batch_size);
  }
  Bucket limits;
  for (int64_t step = 0; step < steps; ++step) {
    for (const Round& round :
         deal_step(dataset, order.items_of_step(step), world_size, batch_size)) {
      limits = widest(limits, round.sizes);
    }
  }
  return limits;
}

uint64_t dropout_key(uint64_t seed, int64_t step) {
  constexpr uint64_t kDropoutStream = 0xd409;
  return random_bits(random_bits(seed, kDropoutStream), step);
}

MicroBatch make_batch(const data::Dataset& dataset, std::span<const int64_t> examples,
                      const ModelFacts& facts, std::optional<uint64_t> dropout) {
  MicroBatch batch;
  for (const int64_t index : examples) {
    data::Example example = dataset[index];
    const auto key_of_stream = [&](int64_t stream) {
      return dropout ? std::optional(random_bits(*dropout, 2 * index + stream)) : std::nullopt;
    };
    append_labels(batch, dataset, example, facts);
    append(batch.tokens, example.ids, key_of_stream(0));
    if (dataset.task() == Task::Speech) {
      const std::vector<float> features =
          example.audio.empty() ? noise_features(index, facts) : dataset.features(index);
      batch.features.insert(batch.features.end(), features.begin(), features.end());
      example.source.resize(facts.source_rows);
    }
    if (dataset.task() == Task::Speech || dataset.task() == Task::Seq2Seq)
      append(batch.source, example.source, key_of_stream(1));
  }
  return batch;
}

}  // namespace shardtune
