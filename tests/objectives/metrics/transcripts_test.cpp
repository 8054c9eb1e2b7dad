#include "core/json.h"
#include "objectives/metrics/transcript_normalizer.h"
#include "support/files.h"
#include "support/objectives.h"

namespace shardtune::metrics {
namespace {

class Transcripts : public testing::Test {
 protected:
  // Pairs of a text and its normal form.
  std::vector<std::vector<std::string>> cases(std::string_view key) const {
    std::vector<std::vector<std::string>> pairs;
    for (const Json& pair : expected.get<std::vector<Json>>(key))
      pairs.push_back(
          pair.as<std::vector<std::string>>().value_or(std::vector<std::string>(2, "?")));
    EXPECT_FALSE(pairs.empty());
    return pairs;
  }

  static double score(std::string_view name, const std::vector<Attempt>& attempts) {
    const auto speech = test::objective_named("speech", {}, {});
    return find_metric(speech->score_texts(attempts), name).value_or(-1);
  }

  JsonObject expected = JsonObject::read(test::source_path("tests/fixtures/text/transcripts.json"));
  test::TemporaryFolder folder;
};

TEST_F(Transcripts, EnglishIsNormalizedAsInTransformers) {
  const Path file = folder.write("normalizer.json", expected.text_of("spellings"));
  const TranscriptNormalizer normalizer(file.parent_path());
  for (const auto& pair : cases("english"))
    EXPECT_EQ(normalizer.english(pair[0]), pair[1]) << pair[0];
}

TEST_F(Transcripts, OtherLanguagesAreNormalizedAsInTransformers) {
  for (const auto& pair : cases("basic")) EXPECT_EQ(TranscriptNormalizer::basic(pair[0]), pair[1]);
}

TEST_F(Transcripts, BrokenSpellingsAreRefused) {
  const Path file = folder.write("normalizer.json", R"({"colour": 1})");
  EXPECT_THAT(test::refusal_of([&] { TranscriptNormalizer(file.parent_path()).english(""); }),
              testing::HasSubstr("normalizer.json"));
}

TEST_F(Transcripts, TheLanguageThatIsWrittenPicksTheNormalizer) {
  for (const auto& [prompt, rate] : {std::pair{"<|en|><|transcribe|>", 0.0},
                                     {"<|de|><|translate|>", 0.0},
                                     {"<|startoftranscript|><|notimestamps|>", 0.0},
                                     {"<|de|><|transcribe|>", 0.5}}) {
    EXPECT_EQ(score("normalized_wer", {{"Two cats.", " 2 cats", prompt}}), rate) << prompt;
    EXPECT_EQ(score("wer", {{"Two cats.", " 2 cats", prompt}}), 1);
  }
}

TEST_F(Transcripts, AReferenceWithNoWordLeftIsNotCounted) {
  const std::vector<Attempt> attempts = {{"[noise]", "thank you"}, {"A cat!", "a hat"}};
  EXPECT_EQ(score("normalized_wer", attempts), 0.5);
  EXPECT_EQ(score("normalized_cer", attempts), 0.2);
  EXPECT_FALSE(is_score("eval_normalized_wer"));
}

}  // namespace
}  // namespace shardtune::metrics
