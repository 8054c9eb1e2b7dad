// The scheduler, against a model whose cache holds the tokens themselves.

#include "infer/scheduler.h"

#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <set>

#include "backend/kernel_args.h"
#include "core/random.h"

namespace shardtune::test {
namespace {

constexpr int32_t kVocabulary = 50;

int32_t token_after(std::span<const int32_t> tokens, uint64_t key) {
  for (const int32_t token : tokens) key = random_bits(key, token);
  return static_cast<int32_t>(key % kVocabulary);
}

Prompt prompt_of(int64_t length, int64_t new_tokens, int samples) {
  Prompt prompt{std::vector<int32_t>(length), new_tokens, std::vector<uint64_t>(samples)};
  for (int64_t i = 0; i < length; ++i) prompt.ids[i] = random_bits(length, i) % kVocabulary;
  std::iota(prompt.keys.begin(), prompt.keys.end(), 100 * length);
  return prompt;
}

struct Trace {
  Completions completions;
  int64_t prompt_tokens = 0;
  std::vector<int64_t> rows_of_steps;
};

Trace run(const DecodeSpec& spec, const SampleRequest& request) {
  Trace trace;
  std::vector<int32_t> cache(spec.pages() * kPageRows, -1);
  Scheduler scheduler(spec, request);
  while (!scheduler.is_done()) {
    const MicroBatch batch = scheduler.next_batch();
    const TokenStream& fresh = batch.tokens;
    EXPECT_TRUE(spec.limits().holds(sizes_of(batch)));
    std::vector<int32_t> drawn;
    for (size_t s = 0; s < batch.decoding.segments.size(); ++s) {
      const CachedKeys& keys = batch.decoding.segments[s].keys;
      const PageTable table{keys.pages.data()};
      for (int32_t row = fresh.offsets[s]; row < fresh.offsets[s + 1]; ++row)
        cache.at(table.row_of(0, fresh.positions[row])) = fresh.ids[row];
      if (std::ranges::count(batch.label_rows, fresh.offsets[s + 1] - 1) == 0) continue;
      std::vector<int32_t> seen(keys.count);
      for (int32_t key = 0; key < keys.count; ++key) seen[key] = cache[table.row_of(0, key)];
      drawn.push_back(token_after(seen, batch.decoding.draws[drawn.size()].key));
    }
    if (batch.decoding.reads_prompts) {
      trace.prompt_tokens += std::ssize(fresh.ids);
    } else {
      trace.rows_of_steps.push_back(std::ssize(fresh.ids));
    }
    scheduler.accept(drawn, std::vector<float>(drawn.size()));
  }
  trace.completions = scheduler.completions();
  return trace;
}

TEST(Scheduler, ACompletionFollowsFromItsPromptAndKeyHoweverLittleRoomThereIs) {
  SampleRequest request{.end_ids = {3, 4}};
  for (const int64_t length : {70, 1, 16, 17, 33, 64, 5, 48})
    request.prompts.push_back(prompt_of(length, 40 - length % 7, 1 + length % 5));
  for (const auto [sequences, samples, chunk] :
       {std::array{1, 1, 2048}, {3, 1, 7}, {4, 4, 16}, {9, 50, 40}, {64, 3, 2048}}) {
    const Trace trace = run({.sequences = sequences,
                             .prompt_length = 70,
                             .new_tokens = 40,
                             .length = 110,
                             .samples = samples,
                             .prompt_chunk = chunk},
                            request);
    for (size_t p = 0; p < request.prompts.size(); ++p) {
      const Prompt& prompt = request.prompts[p];
      for (size_t s = 0; s < prompt.keys.size(); ++s) {
        std::vector<int32_t> all = prompt.ids;
        std::vector<int32_t> expected;
        do {
          expected.push_back(token_after(all, random_bits(prompt.keys[s], expected.size())));
          all.push_back(expected.back());
        } while (all.back() != 3 && all.back() != 4 &&
                 std::ssize(expected) < prompt.max_new_tokens);
        EXPECT_EQ(trace.completions[p][s].ids, expected) << sequences << " rows, prompt " << p;
      }
    }
  }
}

TEST(Scheduler, SamplesShareTheirPromptsWholePagesAndAllRunAtOnce) {
  SampleRequest request;
  request.prompts.assign(8, prompt_of(250, 20, 8));
  DecodeSpec spec{
      .sequences = 64, .prompt_length = 250, .new_tokens = 20, .length = 270, .samples = 8};
  const Trace trace = run(spec, request);
  EXPECT_EQ(trace.prompt_tokens, 8 * 240 + 64 * 10);
  EXPECT_EQ(trace.rows_of_steps, std::vector<int64_t>(19, 64));
  EXPECT_LT(spec.pages(), 64 * pages_for(270) / 3);

  spec.shares_prompts = false;
  EXPECT_EQ(run(spec, request).prompt_tokens, 64 * 250);
}

TEST(Scheduler, AFinishedRowIsReplacedBeforeTheNextStep) {
  const SampleRequest request{.prompts = {prompt_of(4, 7, 1), prompt_of(5, 3, 3)}};
  EXPECT_EQ(run({.sequences = 2, .prompt_length = 5, .new_tokens = 7, .length = 12}, request)
                .rows_of_steps,
            std::vector<int64_t>(6, 2));
}

TEST(DecodingStep, TakesFewBucketsThatFitClosely) {
  std::set<int64_t> buckets;
  for (int64_t rows = 1; rows <= 100; ++rows) {
    const Bucket bucket = round_decoding_step({.tokens = rows}, {.segments = 100});
    EXPECT_TRUE(bucket.holds({.tokens = rows, .segments = rows, .labels = rows}));
    EXPECT_EQ(bucket.longest, 1);
    buckets.insert(bucket.tokens);
  }
  EXPECT_THAT(buckets, testing::ElementsAre(1, 2, 4, 8, 16, 32, 48, 64, 80, 96, 100));
}

}  // namespace
}  // namespace shardtune::test
