#include "core/regex.h"

#include "support/files.h"

namespace shardtune {
namespace {

using test::refusal_of;
using testing::HasSubstr;

TEST(Regex, MatchesAsPythonsThreeFunctionsDo) {
  const Regex regex(R"((x)?(\d+))");
  EXPECT_EQ(regex.search("a12b", 2), "12");
  EXPECT_EQ(regex.search("a12b", 1), std::nullopt);
  EXPECT_EQ(regex.match_start("a12"), std::nullopt);
  EXPECT_EQ(regex.match_start("x12b"), "x12");
  EXPECT_FALSE(regex.matches_whole("12b"));
  EXPECT_TRUE(Regex("a|ab").matches_whole("ab"));
}

TEST(Regex, EveryMatchIsReplacedHoweverLongTheResult) {
  EXPECT_EQ(Regex(R"((\d)x)").replace_all("1x, 2x", "${1} times $1"), "1 times 1, 2 times 2");
  EXPECT_EQ(Regex("a").replace_all("aa", ""), "");
  EXPECT_EQ(Regex("a").replace_all("", "b"), "");
}

TEST(Regex, TextIsMatchedByCharactersAndMayBeBroken) {
  EXPECT_EQ(Regex("=(.)", Regex::Mode::Text).search("\xff =é", 1), "é");
}

TEST(Regex, MalformedAndRunawayExpressionsAreRefused) {
  EXPECT_THAT(refusal_of([] { Regex("a(").group_count(); }), HasSubstr("at character 2"));
  EXPECT_THAT(refusal_of([] { Regex("(a+)+$").search(std::string(60, 'a') + "b"); }),
              HasSubstr("limit"));
}

}  // namespace
}  // namespace shardtune
