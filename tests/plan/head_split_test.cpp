#include "ops/head_split.h"

#include <gtest/gtest.h>

namespace shardtune::ops {
namespace {

void expect_sound(int64_t heads, int64_t key_heads, int members) {
  SCOPED_TRACE(testing::Message() << heads << " over " << key_heads << " among " << members);
  const HeadSplit split = split_heads(heads, key_heads, members);
  ASSERT_EQ(std::ssize(split.shares), members);
  int64_t next = 0;
  for (const HeadSplit::Share& share : split.shares) {
    EXPECT_LE(share.first_head + split.heads, heads);
    for (int64_t head = 0; head < split.heads; ++head) {
      EXPECT_EQ(share.first_key_head + head / (split.heads / split.key_heads),
                (share.first_head + head) / (heads / key_heads));
    }
    if (share.owned == 0) continue;
    EXPECT_EQ(share.first_owned, next);
    EXPECT_GE(share.first_owned, share.first_head);
    next += share.owned;
  }
  EXPECT_EQ(next, heads);
}

TEST(HeadSplit, EveryHeadHasOneOwnerWhoComputesItWithItsOwnKeys) {
  for (int64_t key_heads = 1; key_heads <= 9; ++key_heads) {
    for (int64_t group = 1; group <= 8; ++group) {
      for (int members = 2; members <= 33; ++members)
        expect_sound(key_heads * group, key_heads, members);
    }
  }
}

TEST(HeadSplit, NothingIsComputedTwiceWhereTheCountsDivide) {
  for (const int members : {2, 4, 8, 16, 32})
    EXPECT_EQ(split_heads(32, 8, members).heads * members, 32);
  EXPECT_EQ(split_heads(28, 4, 8).heads, 4);
}

}  // namespace
}  // namespace shardtune::ops
