#include "objectives/metrics/scores.h"

#include <cmath>

#include "objectives/metrics/rouge.h"
#include "objectives/metrics/stemmer.h"
#include "support/files.h"
#include "text/json.h"

namespace shardtune::metrics {
namespace {

using text::Value;

// Both sides compute in doubles, from inputs that floats hold exactly.
constexpr double kTolerance = 1e-12;

Value expected() {
  return text::parse_json(read_file(test::source_path("tests/fixtures/text/metrics.json")));
}

template <typename Number>
std::vector<Number> numbers(const Value& list) {
  std::vector<Number> values;
  for (const Value& item : list.items()) values.push_back(static_cast<Number>(item.number()));
  return values;
}

TEST(Metrics, ClassifierScoresEqualScikitLearns) {
  const Value all = expected();
  for (const Value& sample : all["classification"].items()) {
    const auto labels = numbers<int32_t>(sample["labels"]);
    const auto predicted = numbers<int32_t>(sample["predicted"]);
    Confusion confusion(sample["classes"].integer());
    for (size_t i = 0; i < labels.size(); ++i) confusion.add(labels[i], predicted[i]);
    EXPECT_NEAR(accuracy(confusion), sample["accuracy"].number(), kTolerance);
    EXPECT_NEAR(macro_f1(counts_by_class(confusion)), sample["f1"].number(), kTolerance);
    EXPECT_NEAR(mcc(confusion), sample["mcc"].number(), kTolerance);
    EXPECT_NEAR(auc(labels, numbers<float>(sample["probabilities"]), confusion.classes),
                sample["auc"].number(), kTolerance);
  }
}

TEST(Metrics, RegressionScoresEqualScikitLearnsAndSciPys) {
  const Value sample = expected()["regression"];
  const auto targets = numbers<float>(sample["targets"]);
  const auto predictions = numbers<float>(sample["predictions"]);
  EXPECT_NEAR(mse(targets, predictions), sample["mse"].number(), kTolerance);
  EXPECT_NEAR(spearman(targets, predictions), sample["spearman"].number(), kTolerance);
}

TEST(Metrics, TextScoresEqualRougeScoresAndJiwers) {
  const Value all = expected();
  Edits words;
  Edits characters;
  for (const Value& pair : all["generation"].items()) {
    const std::string& reference = pair["reference"].string();
    const std::string& prediction = pair["prediction"].string();
    SCOPED_TRACE(reference);
    const Metrics scores = rouge(reference, prediction);
    EXPECT_EQ(scores.size(), 8);
    for (const auto& [name, score] : scores)
      EXPECT_NEAR(score, pair[name].number(), kTolerance) << name;
    EXPECT_NEAR(word_edits(reference, prediction).rate(), pair["wer"].number(), kTolerance);
    EXPECT_NEAR(character_edits(reference, prediction).rate(), pair["cer"].number(), kTolerance);
    words += word_edits(reference, prediction);
    characters += character_edits(reference, prediction);
  }
  EXPECT_NEAR(words.rate(), all["wer"].number(), kTolerance);
  EXPECT_NEAR(characters.rate(), all["cer"].number(), kTolerance);
}

TEST(Metrics, StemsAreNltks) {
  const Value all = expected();
  ASSERT_FALSE(all["stems"].items().empty());
  for (const Value& pair : all["stems"].items())
    EXPECT_EQ(porter_stem(pair.items()[0].string()), pair.items()[1].string());
}

TEST(Metrics, UndefinedScoresAreNaN) {
  using Floats = std::vector<float>;
  EXPECT_TRUE(std::isnan(accuracy(Confusion(2))));
  EXPECT_TRUE(std::isnan(auc(std::vector{1, 1}, Floats{0.1F, 0.9F, 0.4F, 0.6F}, 2)));
  EXPECT_TRUE(std::isnan(spearman(Floats{1, 2, 3}, Floats{5, 5, 5})));
  EXPECT_TRUE(std::isnan(spearman(Floats{1, 2, 3}, Floats{1, NAN, 3})));
  EXPECT_TRUE(std::isnan(word_edits(" ", "words").rate()));
}

TEST(Metrics, AlwaysPredictingOneClassHasNoCorrelation) {
  Confusion confusion(2);
  confusion.add(0, 1);
  confusion.add(1, 1);
  EXPECT_EQ(mcc(confusion), 0);
}

}  // namespace
}  // namespace shardtune::metrics
