#include "core/json.h"

#include <cmath>

#include "support/files.h"

namespace shardtune {
namespace {

using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Json, ValuesPrintInTheOrderThatTheyWereGiven) {
  const Json json = {{"z", std::vector{1, 2}},
                     {"none", std::optional<int>()},
                     {"inner", {{"text", "a,\nb"}}},
                     {"empty", Json::array()}};
  EXPECT_EQ(json.dump(), R"({"z":[1,2],"none":null,"inner":{"text":"a,\nb"},"empty":[]})");
  EXPECT_EQ(json.dump(Json::Style::Spaced),
            R"({"z": [1, 2], "none": null, "inner": {"text": "a,\nb"}, "empty": []})");
}

TEST(Json, NumbersKeepTheirKindAndNeedNoMoreDigitsThanTheirType) {
  EXPECT_EQ(Json::array({0.1F, 0.1, 3.0, Json::whole_if_exact(3), NAN, INFINITY}).dump(),
            "[0.1,0.1,3.0,3,null,null]");
}

TEST(Json, BrokenCharactersAreReplaced) { EXPECT_EQ(Json("a\xff").dump(), "\"a\uFFFD\""); }

TEST(Json, ChangingACopyLeavesTheOriginal) {
  const Json original = {{"a", 1}, {"b", 2}};
  Json copy = original;
  copy.erase("a");
  copy.set("c", copy);
  EXPECT_EQ(original.dump(), R"({"a":1,"b":2})");
  EXPECT_EQ(copy.dump(), R"({"b":2,"c":{"b":2}})");
}

TEST(Json, KeysAreReadInOrderOrSortedAtEveryDepth) {
  constexpr std::string_view kText = R"({"b":{"z":1,"y":2},"a":3})";
  EXPECT_THAT(JsonObject::parse(kText, "x").keys(), ElementsAre("b", "a"));
  EXPECT_EQ(Json::parse(kText, "x", Json::Keys::Sorted).dump(), R"({"a":3,"b":{"y":2,"z":1}})");
}

TEST(Json, OnlyPythonsNumbersAreRewritten) {
  constexpr std::string_view kText = R"([NaN,-Infinity, "NaN \" NaN",12345678901234567890123])";
  EXPECT_EQ(to_strict_json(kText), R"([null,null, "NaN \" NaN",12345678901234567890123])");
  EXPECT_THAT(to_strict_json(kText, LongIntegers::Quote),
              HasSubstr(R"("12345678901234567890123")"));
  EXPECT_EQ(to_strict_json("[18446744073709551615,-9223372036854775809]", LongIntegers::Quote),
            R"([18446744073709551615,"-9223372036854775809"])");
}

TEST(JsonObject, ErrorsNameTheFileTheKeyAndWhatWasFound) {
  const auto json =
      JsonObject::parse(R"({"a": {"size": 1.5}, "b": NaN, "c": "NaN\"", "d": 8.0})", "x");
  EXPECT_EQ(refusal_of([&] { json.get<JsonObject>("a").get<int64_t>("size"); }),
            "x: a: \"size\" is 1.5, but must be a whole number");
  EXPECT_EQ(refusal_of([&] { json.get<double>("b"); }), "x: \"b\" is missing");
  EXPECT_EQ(json.get<std::string>("c"), "NaN\"");
  EXPECT_EQ(json.get<int64_t>("d"), 8);
  EXPECT_THAT(refusal_of([] { JsonObject::parse("{\n\"a\": }", "x"); }), HasSubstr("line 2"));
  EXPECT_THAT(refusal_of([] { JsonObject::parse("[]", "x"); }), HasSubstr("found array"));
  EXPECT_THAT(refusal_of([] { JsonObject::parse(std::string(9999, '['), "x"); }),
              HasSubstr("nested"));
}

}  // namespace
}  // namespace shardtune
