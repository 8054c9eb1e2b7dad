#include "setup/batches.h"

#include <algorithm>
#include <set>

#include "core/random.h"
#include "setup/cut.h"
#include "support/files.h"
#include "support/objectives.h"

namespace shardtune {
namespace {

using testing::ElementsAre;

const std::unique_ptr<Objective>& causal() {
  static const auto kObjective = test::objective_named("causal_lm");
  return kObjective;
}

Examples examples_for(const Objective& objective, const std::vector<data::Example>& examples) {
  return Examples::of(data::Dataset(objective, examples));
}

data::Dataset dataset_with(const std::vector<int>& lengths) {
  std::vector<data::Example> examples;
  examples.reserve(lengths.size());
  for (const int length : lengths)
    examples.push_back({.ids = std::vector(length, 7), .labels = std::vector(length, 7)});
  return {*causal(), examples};
}

Examples rows_of(const std::vector<int>& lengths) { return Examples::of(dataset_with(lengths)); }

StepExamples step_of(const Examples& examples, const std::optional<Sharing>& sharing = {}) {
  std::vector<data::Item> items(examples.count);
  for (int64_t index = 0; index < examples.count; ++index) items[index] = {index};
  return {examples, items, sharing};
}

std::multiset<int64_t> examples_in(const std::vector<Round>& rounds) {
  std::multiset<int64_t> examples;
  for (const Round& round : rounds) {
    for (const std::vector<int64_t>& share : round.shares)
      examples.insert(share.begin(), share.end());
  }
  return examples;
}

TEST(Batches, ASequenceKnowsTheLongestOfItsExample) {
  const auto dpo = test::objective_named("dpo");
  const std::vector<int32_t> ids = {5, 6, 5, 7, 8};
  const Examples pairs = examples_for(*dpo, {{.ids = ids, .labels = ids, .breaks = {2}},
                                             {.ids = ids, .labels = ids, .breaks = {4}}});
  EXPECT_THAT(make_batch(*dpo, pairs, std::vector<int64_t>{0, 1}).tokens.full_lengths,
              ElementsAre(3, 3, 4, 4));
}

TEST(Batches, EachRowPredictsTheNextLabelOfItsOwnExample) {
  const Examples dataset = examples_for(
      *causal(), {{.ids = {5, 6, 7}, .labels = {5, -100, 7}}, {.ids = {8, 9}, .labels = {8, 9}}});
  const std::vector<int64_t> both = {0, 1};
  const MicroBatch batch = make_batch(*causal(), dataset, both);
  EXPECT_THAT(batch.tokens.positions, ElementsAre(0, 1, 2, 0, 1));
  EXPECT_THAT(batch.tokens.offsets, ElementsAre(0, 3, 5));
  EXPECT_THAT(batch.label_rows, ElementsAre(1, 3));
  EXPECT_THAT(batch.labels, ElementsAre(7, 9));
  EXPECT_EQ(sizes_of(batch), sizes_of(dataset, both));
}

TEST(Batches, ASequenceClassifierReadsTheFirstTokenOrTheLastThatIsNotPadding) {
  const auto batch_for = [](const ModelFacts& model) {
    const auto regression =
        test::objective_named("sequence_classification", model, {.num_labels = 1});
    const Examples examples =
        examples_for(*regression, {{.ids = {5, 6, 0}, .labels = {0}, .target = 0.5},
                                   {.ids = {8, 9}, .labels = {0}, .target = 2}});
    return make_batch(*regression, examples, std::vector<int64_t>{0, 1});
  };
  EXPECT_THAT(batch_for({.pad_id = 0}).label_rows, ElementsAre(1, 4));
  EXPECT_THAT(batch_for({.pooling = Pooling::FirstToken}).label_rows, ElementsAre(0, 3));
  EXPECT_THAT(batch_for({}).columns.at("targets"), ElementsAre(0.5, 2));
}

TEST(Batches, DropoutKeysFollowTheExampleAndNotItsNeighbours) {
  const Examples dataset = rows_of({2, 2});
  const auto keys = [&](const std::vector<int64_t>& examples, int64_t step) {
    return make_batch(*causal(), dataset, examples, {}, dropout_key(42, step)).tokens.dropout_keys;
  };
  const std::vector<uint32_t> both = keys({0, 1}, 1);
  EXPECT_EQ(std::set(both.begin(), both.end()).size(), 4U);
  EXPECT_THAT(keys({1}, 1), ElementsAre(both[2], both[3]));
  EXPECT_NE(keys({1}, 2), keys({1}, 1));
}

TEST(Batches, EvaluationIsCutToTheLimitsAndCountsEachExampleOnce) {
  const Examples dataset = rows_of({30, 4, 4, 25, 4, 4, 4});
  Bucket limits = limits_for(dataset, 1);
  limits.segments = 8;
  const std::vector<Round> rounds = deal_all(dataset, 3, 3, limits);
  EXPECT_THAT(examples_in(rounds), ElementsAre(0, 1, 2, 3, 4, 5, 6));
  for (const Round& round : rounds) {
    EXPECT_TRUE(limits.holds(round.sizes));
    EXPECT_LE(round.sizes.segments, 3);
  }
}

TEST(Cut, RanksGetEvenTokensAndTheSameNumberOfRounds) {
  const StepExamples step = step_of(rows_of({50, 48, 10, 12, 2}));
  const std::vector<Round> rounds = deal_step(step, 2, {.items = 3});
  ASSERT_EQ(rounds.size(), 1U);
  EXPECT_EQ(rounds[0].sizes.tokens, 62);

  const std::vector<Round> thin = deal_step(step, 4, {.items = 1});
  ASSERT_EQ(thin.size(), 2U);
  EXPECT_EQ(thin[1].shares.size(), 4U);
  EXPECT_THAT(examples_in(thin), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Cut, ABudgetIsKeptInTheFewestRoundsAndALongerExampleGoesAlone) {
  const StepExamples step = step_of(rows_of({70, 20, 10, 12, 18}));
  const std::vector<Round> rounds = deal_step(step, 1, {.tokens = 30});
  ASSERT_EQ(rounds.size(), 3U);
  EXPECT_THAT(rounds[0].shares[0], ElementsAre(0));
  EXPECT_EQ(rounds[1].sizes.tokens, 30);
  EXPECT_EQ(rounds[2].sizes.tokens, 30);
}

TEST(Cut, RowsThatBeginAlikeGoToOneRank) {
  std::vector<data::Example> rows;
  for (int32_t row = 0; row < 6; ++row) {
    std::vector<int32_t> ids(20, row % 2);
    ids.push_back(10 + row);
    rows.push_back({.ids = ids, .labels = ids});
  }
  const StepExamples step = step_of(examples_for(*causal(), rows), Sharing());
  const std::vector<Round> rounds = deal_step(step, 2, {.tokens = 100});
  ASSERT_EQ(rounds.size(), 1U);
  EXPECT_THAT(rounds[0].shares, ElementsAre(ElementsAre(0, 2, 4), ElementsAre(1, 3, 5)));
  EXPECT_EQ(rounds[0].computed_tokens, 2 * 23);
}

TEST(Cut, EveryMicroBatchHasTheSizesThatItWasDealtWithAndKeepsTheLimits) {
  const auto dpo = test::objective_named("dpo");
  for (uint64_t seed = 0; seed < 300; ++seed) {
    uint64_t drawn = 0;
    const auto draw = [&](uint64_t bound) {
      return static_cast<int32_t>(random_bits(seed, drawn++) % bound);
    };
    std::vector<data::Example> pairs(1 + draw(12));
    for (data::Example& pair : pairs) {
      pair.breaks = {2 + draw(6)};
      pair.ids.resize(pair.breaks[0] + 2 + draw(6));
      for (int32_t& id : pair.ids) id = draw(5) / 4;
      pair.labels = pair.ids;
    }
    const Examples examples = examples_for(*dpo, pairs);
    const Sharing sharing{.has_dropout = draw(3) == 0, .short_length = 3 + draw(6)};
    const Bucket limits =
        widest(limits_for(examples, 1 + draw(4)), {.shared_tokens = 7 + draw(20)});
    const std::vector<Round> rounds = deal_step(step_of(examples, sharing), 1 + draw(3),
                                                {.tokens = 1 + draw(60), .limits = limits});
    const std::multiset<int64_t> dealt = examples_in(rounds);
    EXPECT_EQ(dealt.size(), pairs.size());
    EXPECT_EQ(std::set(dealt.begin(), dealt.end()).size(), pairs.size());
    for (const Round& round : rounds) {
      Bucket sizes;
      for (const Share& share : round.shares) {
        MicroBatch batch = make_batch(*dpo, examples, share, {}, seed);
        share_rows(batch.tokens, sharing);
        sizes = widest(sizes, sizes_of(batch));
      }
      EXPECT_EQ(sizes, round.sizes) << seed;
      EXPECT_TRUE(limits.holds(sizes)) << seed;
    }
  }
}

}  // namespace
}  // namespace shardtune
