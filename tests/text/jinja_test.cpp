#include <random>

#include "text/jinja/evaluator.h"
#include "text/unicode.h"
#include "tiny.h"

namespace shardtune::test {
namespace {

using ::testing::HasSubstr;
using text::Value;

const Value& recorded() {
  static const Value kRecorded = read_json(text_fixture("jinja.json"));
  return kRecorded;
}

std::string render(std::string_view source) {
  const std::tm today{.tm_mday = 4, .tm_mon = 2, .tm_year = 126, .tm_wday = 3, .tm_yday = 62};
  const text::jinja::Limits limits{.work = 1 << 24, .output_bytes = 1 << 16};
  return text::jinja::render(text::jinja::parse(source), recorded()["variables"], today, limits)
      .text;
}

std::string refusal(std::string_view source) {
  return refusal_of([&] { render(source); });
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Jinja, RendersAndFailsAsInTransformers) {
  for (const auto& [source, output] : recorded()["cases"].entries()) {
    SCOPED_TRACE(source.string());
    if (output.is_set()) {
      EXPECT_EQ(render(source.string()), output.string());
    } else {
      EXPECT_THAT(refusal(source.string()), HasSubstr("line 1: "));
    }
  }
}

TEST(Jinja, AMissingFeatureIsNamedWithItsLine) {
  EXPECT_EQ(refusal("\n{{ s | wordwrap }}"), "line 2: the filter 'wordwrap' is not supported");
  EXPECT_EQ(refusal("a\n\n{% include 'b' %}"), "line 3: the tag 'include' is not supported");
  EXPECT_THAT(refusal("{{ s is escaped }}"), HasSubstr("test 'escaped'"));
  EXPECT_THAT(refusal("{{ s.zfill(3) }}"), HasSubstr("method 'zfill'"));
  EXPECT_THAT(refusal("{{ lipsum() }}"), HasSubstr("function 'lipsum'"));
  EXPECT_THAT(refusal("{{ s | int(base=2) }}"), HasSubstr("argument 'base'"));
  EXPECT_THAT(refusal("{{ '%s' % s }}"), HasSubstr("'%' is not supported"));
  EXPECT_THAT(refusal("{{ '<' + s | safe }}"), HasSubstr("marked safe"));
  EXPECT_THAT(refusal("{{ 2 ** 64 }}"), HasSubstr("over 64 bits"));
  EXPECT_THAT(refusal("{% for x in xs recursive %}{% endfor %}"), HasSubstr("recursive"));
}

TEST(Jinja, DeepNestingIsRefused) {
  for (const char* opening : {"(", "[", "-", "not ", "1 + ", "1 if 1 else ", "n is in ["}) {
    EXPECT_THAT(refusal("{{ " + repeated(opening, 20'000) + "1 }}"), HasSubstr("nests")) << opening;
  }
  EXPECT_THAT(refusal(repeated("{% if n %}", 20'000)), HasSubstr("nests"));
  EXPECT_THAT(refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), HasSubstr("too deeply"));
  EXPECT_THAT(refusal(repeated("{% set xs = [xs] %}", 500)), HasSubstr("nest"));
  EXPECT_THAT(refusal("{% set a = namespace() %}{% set a.me = [a] %}"), HasSubstr("namespace"));
  EXPECT_THAT(refusal_of([] { text::parse_json(repeated("[", 100'000)); }), HasSubstr("nests"));
}

TEST(Jinja, RunawayWorkAndOutputAreRefused) {
  const std::string doubling = repeated("{% set xs = [xs, xs] %}{% set d = [d, d] %}", 60);
  for (const std::string& source :
       {repeated("{% for i in range(9999) %}", 3) + repeated("{% endfor %}", 3),
        repeated("{% set s = s + s %}", 60), doubling + "{{ xs }}", doubling + "{{ d | tojson }}",
        std::string("{{ 'a' * 2 ** 62 }}"), std::string("{{ xs | tojson(indent=2 ** 40) }}")}) {
    EXPECT_THAT(refusal(source), HasSubstr("too much work")) << source;
  }
  EXPECT_THAT(refusal("{% for i in range(9999) %}{{ s }}{% endfor %}"), HasSubstr("writes over"));
}

TEST(Jinja, SplicedTemplatesGiveValidTextOrARefusal) {
  const text::Entries& cases = recorded()["cases"].entries();
  std::mt19937 random(5);
  int rendered = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string source = cases[random() % cases.size()].first.string();
    const std::string& other = cases[random() % cases.size()].first.string();
    const size_t place = random() % source.size();
    const size_t removed = random() % 6;
    const size_t from = random() % other.size();
    source.replace(place, removed, other, from, random() % 6);
    try {
      ASSERT_TRUE(is_utf8(render(source))) << source;
      ++rendered;
    } catch (const InputError& error) {
      ASSERT_TRUE(is_utf8(error.what())) << source;
    }
  }
  EXPECT_GT(rendered, 500);
}

}  // namespace
}  // namespace shardtune::test
