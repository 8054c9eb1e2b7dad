#include "rewards/built_ins.h"

#include "data/readers/json.h"
#include "support/files.h"

namespace shardtune::rewards {
namespace {

using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

data::Row row_of(std::string_view json) { return {.cells = data::json_members(json)}; }

std::optional<double> score(const Settings& settings, const std::string& text, const Json& answer) {
  const std::string columns =
      columns_of(row_of(Json{{"Answer", answer}}.dump()), nullptr, settings);
  return ask_built_ins(std::vector<Completion>{{.columns = columns, .text = text}}, settings)[0]
      .scores[0];
}

TEST(BuiltIns, AnExactMatchIgnoresOnlyTheSpaceAround) {
  const Settings settings{.reward_funcs = {"exact_match"}};
  EXPECT_EQ(score(settings, " Paris\n", "Paris "), 1);
  EXPECT_EQ(score(settings, "paris", "Paris"), 0);
  EXPECT_EQ(score(settings, "Paris.", "Paris"), 0);
  EXPECT_EQ(score(settings, "42", 42), 1);
  EXPECT_EQ(score(settings, "", Json()), std::nullopt);
}

TEST(BuiltIns, TheLastNumbersAreCompared) {
  const std::vector<std::tuple<std::string, Json, double>> cases = {
      {"3 + 4 = 7.", 7, 1},
      {"7, or else 8", 7, 0},
      {"It costs $1,234.50.", 1234.5, 1},
      {"\\boxed{72}", "48/2 = <<48/2=24>>24\n#### 72", 1},
      {"It is -5", 5, 0},
      {"a loss of -$5", "-5.0", 1},
      {R"(\boxed{1{,}200})", 1200, 1},
      {R"(-\$57,\!500)", -57500, 1},
      {R"(12\,000)", 12000, 1},
      {"It is −5", -5, 1},
      {"8−5", 5, 1},
      {"pages 3-5", 5, 1},
      {"1,2,3", 3, 1},
      {"about .5", 0.5, 1},
      {"so...5", 5, 1},
      {"1e3", 1000, 1},
      {"\xff none", 0, 0},
      {std::string(400, '9'), 9, 0}};
  for (const auto& [text, answer, expected] : cases)
    EXPECT_EQ(score({.reward_funcs = {"number_match"}}, text, answer), expected) << text;
}

TEST(BuiltIns, APatternMayMatchAnywhere) {
  const Settings settings{.reward_funcs = {"pattern"}, .reward_pattern = "#### \\d+$"};
  EXPECT_EQ(score(settings, "so\n#### 12", Json()), 1);
  EXPECT_EQ(score(settings, "#### 12 apples", Json()), 0);
}

TEST(Columns, ACommandGetsAllButThePromptAndABuiltInOnlyItsAnswer) {
  const data::Row row = row_of(R"({"prompt": "p", "answer": 1, "level": [2]})");
  EXPECT_EQ(columns_of(row, row.find("prompt"), {.reward_funcs = {"exact_match"}}),
            R"({"answer":1})");
  EXPECT_FALSE(row.find("level")->is_used);
  EXPECT_EQ(columns_of(row, row.find("prompt"), {.reward_command = {"x"}}),
            R"({"answer":1,"level":[2]})");
  EXPECT_TRUE(row.find("level")->is_used);
}

TEST(Columns, ARowThatNoRewardCouldReadIsRefused) {
  const auto refusal = [](std::string_view json, const Settings& settings) {
    return refusal_of([&] { columns_of(row_of(json), nullptr, settings); });
  };
  const Settings numbers{.reward_funcs = {"number_match"}};
  EXPECT_THAT(refusal(R"({"solution": 1})", numbers), HasSubstr("set answer_field"));
  EXPECT_THAT(refusal(R"({"answer": "many"})", numbers), HasSubstr("has no number"));
  EXPECT_THAT(refusal(R"({"completions": 1})", {.reward_command = {"x"}}), HasSubstr("rename it"));
}

TEST(Settings, ThoseThatDoNotFitEachOtherAreRefused) {
  const std::vector<std::pair<Settings, std::string>> cases = {
      {{}, "there is no reward"},
      {{.reward_funcs = {"pattern"}}, "reward_pattern is not set"},
      {{.reward_funcs = {"pattern"}, .reward_pattern = "("}, "reward_pattern: "},
      {{.reward_funcs = {"exact_match"}, .reward_pattern = "a"}, "nothing uses it"},
      {{.reward_model = "m", .reward_weights = {"1", "2"}}, "2 numbers for 1 rewards"},
      {{.reward_model = "m", .reward_weights = {"nan"}}, "not a number"},
      {{.reward_command = {"x"}, .reward_model = "m", .reward_weights = {"1"}}, "at least 2"}};
  for (const auto& one : cases)
    EXPECT_THAT(refusal_of([&] { check(one.first); }), HasSubstr(one.second));
}

TEST(Totals, TheyAreWeightedAndSkipWhatDoesNotApply) {
  std::vector<Reward> rewards = {{"a", {1, std::nullopt, std::nullopt}},
                                 {"b", {2, 3, std::nullopt}}};
  weigh(rewards, {.reward_weights = {"0.5", "-2"}});
  EXPECT_THAT(totals_of(rewards), ElementsAre(-3.5, -6, std::nullopt));
  EXPECT_THROW(weigh(rewards, {.reward_weights = {"1"}}), std::runtime_error);
  rewards[1].name = "a";
  EXPECT_THROW(weigh(rewards, {}), std::runtime_error);
}

}  // namespace
}  // namespace shardtune::rewards
