#include <cmath>

#include "core/dtype.h"
#include "core/random.h"
#include "core/text.h"
#include "support/files.h"

namespace shardtune {
namespace {

TEST(HalfTypes, EveryNumberSurvivesARoundTrip) {
  for (int pattern = 0; pattern < 0x10000; ++pattern) {
    const auto bits = static_cast<uint16_t>(pattern);
    if (!std::isnan(f16_to_float(bits))) {
      ASSERT_EQ(float_to_f16(f16_to_float(bits)), bits);
    }
    if (!std::isnan(bf16_to_float(bits))) {
      ASSERT_EQ(float_to_bf16(bf16_to_float(bits)), bits);
    }
  }
}

TEST(HalfTypes, TiesRoundToEven) {
  EXPECT_EQ(f16_to_float(float_to_f16(2049)), 2048);
  EXPECT_EQ(f16_to_float(float_to_f16(2051)), 2052);
  EXPECT_EQ(f16_to_float(float_to_f16(65520)), INFINITY);
  EXPECT_EQ(f16_to_float(1), 0x1p-24F);
  EXPECT_EQ(bf16_to_float(float_to_bf16(257)), 256);
  EXPECT_EQ(bf16_to_float(float_to_bf16(259)), 260);
}

TEST(Random, NormalNumbersHaveMeanZeroAndVarianceOne) {
  constexpr int kCount = 100000;  // The mean's standard error is 0.003, the variance's 0.0045.
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kCount; ++i) {
    const double x = random_normal(7, i);
    sum += x;
    squares += x * x;
  }
  EXPECT_NEAR(sum / kCount, 0, 0.012);
  EXPECT_NEAR(squares / kCount, 1, 0.018);
}

TEST(Text, OnlyANearWordIsSuggested) {
  EXPECT_EQ(nearest_word("lora_rank", {"seed", "lora_r", "lora_dropout"}), "lora_r");
  EXPECT_EQ(nearest_word("banana", {"seed", "lora_r"}), std::nullopt);
}

TEST(Files, AWrittenFileIsReadAndMappedWhole) {
  const test::TemporaryFolder folder;
  write_file(folder / "a", "old");
  write_file(folder / "a", "contents");
  EXPECT_EQ(read_file(folder / "a"), "contents");
  EXPECT_EQ(MappedFile(folder / "a").contents(), "contents");
  EXPECT_EQ(MappedFile(folder.write("empty", "")).contents(), "");
}

TEST(Files, AMissingFileIsRefusedByName) {
  EXPECT_THAT(test::refusal_of([] { read_file("/absent/file.json"); }),
              testing::HasSubstr("/absent/file.json: cannot read it"));
}

}  // namespace
}  // namespace shardtune
