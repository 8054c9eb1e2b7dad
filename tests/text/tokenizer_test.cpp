#include <fmt/ranges.h>

#include <ctime>
#include <map>
#include <random>
#include <thread>

#include "text/unicode.h"
#include "tiny.h"

namespace shardtune::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using text::Value;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// A case names its files, and may set keys in them or in new ones.
void write_case(const Value& sample, const Path& root, const TemporaryFolder& folder) {
  for (const auto& [name, source] : sample["files"].entries()) {
    std::filesystem::copy_file(root / source.string(), folder / name.string());
  }
  for (const auto& [name, keys] : sample["json"].entries()) {
    Value json = text::read_json_object(folder / name.string());
    for (const auto& [key, value] : keys.entries()) json = json.with(key.string(), value);
    folder.write(name.string(), text::jinja::to_json(json));
  }
}

void expect_as_recorded(const Tokenizer& tokenizer, const Value& sample, const text::Items& texts) {
  EXPECT_EQ(tokenizer.size(), sample["size"].integer());
  for (const auto& [role, id] : sample["roles"].entries()) {
    EXPECT_EQ(tokenizer.special_id(role.string()).value_or(-1), id.is_set() ? id.integer() : -1)
        << role.string();
  }
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::vector<int32_t> ids = tokenizer.encode(texts[i].string(), Specials::With);
    ASSERT_EQ(fmt::format("{}", fmt::join(ids, " ")), sample["ids"].items()[i].string())
        << text::jinja::to_json(texts[i]);
    ASSERT_EQ(tokenizer.decode(ids, Specials::Without), sample["decoded"].items()[i].string());
  }
}

double megabytes_per_second(const Tokenizer& tokenizer, const text::Items& texts) {
  const double start = cpu_seconds();
  double bytes = 0;
  for (const Value& text : texts) {
    tokenizer.encode(text.string(), Specials::With);
    bytes += static_cast<double>(text.string().size());
  }
  return bytes / 1e6 / (cpu_seconds() - start);
}

// scripts/reference/check_tokenizers.py runs this test on real tokenizers too.
TEST(Tokenizer, EqualsTransformers) {
  const char* real = std::getenv("SHARDTUNE_TOKENIZER_CASES");
  const Path file = real != nullptr ? Path(real) : text_fixture("tokenizers/cases.json");
  const Value recorded = read_json(file);
  for (const Value& sample : recorded["cases"].items()) {
    SCOPED_TRACE(sample["name"].string());
    const TemporaryFolder folder;
    write_case(sample, file.parent_path(), folder);
    const double start = cpu_seconds();
    const Tokenizer tokenizer = Tokenizer::open(folder.path());
    if (real != nullptr) {
      const double load_s = cpu_seconds() - start;
      fmt::print("{}: loads in {:.2f} s, {:.1f} MB/s\n", sample["name"].string(), load_s,
                 megabytes_per_second(tokenizer, recorded["texts"].items()));
    }
    expect_as_recorded(tokenizer, sample, recorded["texts"].items());
  }
}

std::string random_text(std::mt19937& random) {
  const std::vector<std::string> parts = {"the",  " ", "  ", "\n", "a",      "é", "e\u0301", "ﬁ",
                                          "今日", "👍", "1",  "=",  "\u200b", "▁", "</s>",    "<"};
  std::string text;
  for (size_t count = random() % 24; count > 0; --count) text += parts[random() % parts.size()];
  return text;
}

TEST(Tokenizer, ByteLevelDecodingRestoresAnyText) {
  const Tokenizer tokenizer = tiny_tokenizer("byte_level.json");
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    const std::string text = random_text(random);
    ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, Specials::Without), Specials::With), text);
  }
}

TEST(Tokenizer, OffsetsRunInOrderOverWholeCharactersAndChangeNoIds) {
  std::mt19937 random(2);
  for (const Tokenizer& tokenizer :
       {tiny_tokenizer("byte_level.json", R"({"tokenizer_class": "Qwen2Tokenizer"})"),
        tiny_tokenizer("llama.json"), tiny_tokenizer("t5.json")}) {
    for (int i = 0; i < 500; ++i) {
      const std::string text = random_text(random);
      const Encoding encoding = tokenizer.encode_with_offsets(text);
      ASSERT_EQ(encoding.ids, tokenizer.encode(text, Specials::Without));
      ASSERT_EQ(encoding.offsets.size(), encoding.ids.size());
      ByteRange last;
      for (const ByteRange& range : encoding.offsets) {
        ASSERT_TRUE(range.begin >= last.begin && range.end >= last.end && range.begin < range.end &&
                    range.end <= std::ssize(text) &&
                    is_utf8(text.substr(range.begin, range.end - range.begin)))
            << text;
        last = range;
      }
    }
  }
}

TEST(Tokenizer, OffsetsPointAtTheTextBeforeItWasNormalized) {
  const Encoding encoding = tiny_tokenizer("llama.json").encode_with_offsets("the dog</s>the");
  EXPECT_THAT(encoding.offsets,
              ElementsAre(ByteRange{0, 3}, ByteRange{3, 7}, ByteRange{7, 11}, ByteRange{11, 14}));
}

TEST(Tokenizer, AnyIdsDecodeToValidText) {
  std::mt19937 random(3);
  for (const char* name : {"byte_level.json", "llama.json", "t5.json"}) {
    const Tokenizer tokenizer = tiny_tokenizer(name);
    std::vector<int32_t> ids(2000);
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % 500) - 10;
    EXPECT_TRUE(is_utf8(tokenizer.decode(ids, Specials::With))) << name;
  }
}

TEST(Tokenizer, HugeWordsTakeLittleTime) {
  for (const Tokenizer& tokenizer :
       {tiny_tokenizer("byte_level.json", R"({"tokenizer_class": "Qwen2Tokenizer"})"),
        tiny_tokenizer("llama.json"), tiny_tokenizer("t5.json")}) {
    for (const char* unit : {"a", " ", " \n", "\u0323\u0307", "🇫🇷"}) {
      std::string word = "x";
      while (word.size() < 300'000) word += unit;
      const double start = cpu_seconds();
      EXPECT_FALSE(tokenizer.encode(word + "x", Specials::Without).empty());
      // It takes hundredths of a second. Anything quadratic would take minutes.
      EXPECT_LT(cpu_seconds() - start, 3) << unit;
    }
  }
}

TEST(Tokenizer, ThreadsCanShareOne) {
  const Tokenizer tokenizer = tiny_tokenizer("byte_level.json");
  const auto encode_many = [&] {
    std::mt19937 random(4);
    std::vector<std::vector<int32_t>> ids(2000);
    for (auto& row : ids) row = tokenizer.encode(random_text(random), Specials::With);
    return ids;
  };
  const auto alone = encode_many();
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) thread = std::jthread([&] { EXPECT_TRUE(encode_many() == alone); });
}

TEST(Tokenizer, FingerprintFollowsTheSettingsButNotTheFolder) {
  const auto fingerprint = [](std::string_view config) {
    const TemporaryFolder folder;
    folder.write("tokenizer.json", read_file(text_fixture("tokenizers/llama.json")));
    folder.write("tokenizer_config.json", config);
    const Tokenizer tokenizer = Tokenizer::open(folder.path());
    EXPECT_THAT(tokenizer.files(),
                ElementsAre(folder / "tokenizer.json", folder / "tokenizer_config.json"));
    return tokenizer.fingerprint();
  };
  EXPECT_EQ(fingerprint("{}"), fingerprint("{}"));
  EXPECT_NE(fingerprint("{}"), fingerprint(R"({"eos_token": "<s>"})"));
}

TEST(Tokenizer, WhatWeLackIsRefusedByName) {
  const Value json = read_json(text_fixture("tokenizers/llama.json"));
  const auto refusal = [&](const char* key, const Value& part) {
    return refusal_of([&] { Tokenizer::from_json(text::jinja::to_json(json.with(key, part))); });
  };
  for (const char* key : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    EXPECT_THAT(refusal(key, json["model"].with("type", Value("Novel"))),
                HasSubstr("'Novel' is not supported"));
  }
  EXPECT_THAT(refusal("model", json["model"].with("dropout", Value(0.1))), HasSubstr("dropout"));
  EXPECT_THAT(refusal("model", json["model"].with("merges", text::parse_json(R"(["a zzz"])"))),
              HasSubstr("lacks 'zzz'"));
}

TEST(Tokenizer, RulesThatKeepMultiplyingTheTextAreRefused) {
  const Value growth =
      text::parse_json(R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"})");
  const Value rules =
      growth.with("type", Value("Sequence")).with("normalizers", Value(text::Items(30, growth)));
  const Tokenizer tokenizer = Tokenizer::from_json(text::jinja::to_json(
      read_json(text_fixture("tokenizers/llama.json")).with("normalizer", rules)));
  EXPECT_THAT(refusal_of([&] { tokenizer.encode("a", Specials::With); }), HasSubstr("as long"));
}

TEST(Tokenizer, MissingAndDamagedFilesAreRefusedByName) {
  for (const auto& [name, source] :
       std::map<std::string, std::string>{{"tokenizer.json", "llama.json"},
                                          {"tokenizer.model", "llama.model"},
                                          {"vocab.json", "vocab.json"}}) {
    const TemporaryFolder folder;
    const auto open = [&] { Tokenizer::open(folder.path()); };
    EXPECT_THAT(refusal_of(open), HasSubstr("has no tokenizer"));
    folder.write(name, read_file(text_fixture("tokenizers") / source).substr(0, 1001));
    EXPECT_THAT(refusal_of(open), AllOf(HasSubstr(folder.path().string()), HasSubstr(name + ": ")));
  }
}

TEST(Tokenizer, InvalidUtf8IsRefused) {
  for (const char* text : {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80"}) {
    EXPECT_THAT(refusal_of([&] { tiny_tokenizer("llama.json").encode(text, Specials::With); }),
                HasSubstr("UTF-8 at byte 2"));
  }
}

}  // namespace
}  // namespace shardtune::test
