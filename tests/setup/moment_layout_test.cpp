// How an optimizer's state is split over ranks, at a size that no test could allocate.

#include "setup/moment_layout.h"

#include <gtest/gtest.h>

#include <map>

namespace shardtune::test {
namespace {

TEST(SplitMoments, CoverBillionsOfValuesWithNoGapAndInEqualParts) {
  const int64_t large = 20'000'003 * kMomentBlock;
  const int64_t small = 5 * kMomentBlock;
  const ParameterLayout parameters{.groups = {{0, large}, {large, small, false, true}},
                                   .count = large + small};
  for (const Optim optim : {Optim::AdamW, Optim::AdamW8Bit}) {
    const MomentLayout whole(optim, parameters);
    for (const int ranks : {2, 3, 8}) {
      std::map<int64_t, int64_t> bytes_at;
      for (int rank = 0; rank < ranks; ++rank) {
        const MomentLayout part(optim, parameters, {rank, ranks});
        EXPECT_EQ(part.bytes(), MomentLayout(optim, parameters, {0, ranks}).bytes());
        EXPECT_LT(part.bytes(), whole.bytes() / ranks + 32 * kKiB);
        for (const MomentLayout::Stretch& stretch : part.stretches_in(whole)) {
          EXPECT_LE(stretch.offset + stretch.bytes, part.bytes());
          bytes_at[stretch.whole_offset] = stretch.bytes;
        }
      }
      for (const MomentLayout::Stretch& array : whole.stretches_in(whole)) {
        int64_t at = array.offset;
        while (at < array.offset + array.bytes) at += bytes_at.at(at);
        EXPECT_EQ(at, array.offset + array.bytes) << ranks;
      }
    }
  }
}

}  // namespace
}  // namespace shardtune::test
