#include "setup/batches.h"

#include <algorithm>
#include <set>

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

TEST(Batches, RanksGetEvenTokensAndTheSameNumberOfRounds) {
  const Examples dataset = rows_of({50, 48, 10, 12, 2});
  const std::vector<data::Item> items = {{0}, {1}, {2}, {3}, {4}};
  const std::vector<Round> rounds = deal_step(dataset, items, 2, 3);
  ASSERT_EQ(rounds.size(), 1U);
  EXPECT_EQ(rounds[0].sizes.tokens, 62);

  const std::vector<Round> thin = deal_step(dataset, items, 4, 1);
  ASSERT_EQ(thin.size(), 2U);
  EXPECT_EQ(thin[1].shares.size(), 4U);
  EXPECT_THAT(examples_in(thin), ElementsAre(0, 1, 2, 3, 4));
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

TEST(Batches, LimitsAreExactForAShortRunAndABoundForAnEndlessOne) {
  const Examples dataset = rows_of({30, 2, 20, 3});
  const data::Order order(dataset_with({30, 2, 20, 3}), {.global_batch_size = 2, .shuffle = false});
  EXPECT_EQ(limits_for(dataset, order, 10, 1, 2).tokens, 32);
  EXPECT_EQ(limits_for(dataset, order, 1'000'000'000, 1, 2).tokens, 50);
}

}  // namespace
}  // namespace shardtune
