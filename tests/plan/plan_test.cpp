// The planner's choices, for a GPU that need not be there.

#include "plan/toy_model.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using ::testing::HasSubstr;

// Only the tiled kernel takes the wide heads of a large Toy.
constexpr Target kHopper{DeviceKind::Cuda, DType::BF16, 90, AttentionMethod::Tiled};

Plan plan_for(PlanRequest request, std::optional<int64_t> memory_limit) {
  static const auto kModel = Toy{.blocks = 12, .hidden = 8192, .dtype = DType::BF16}.graph();
  request.memory_limit = memory_limit;
  return make_plan(kModel, request);
}

int64_t savings(const Plan& plan) {
  return plan.trimmed_blocks + 2 * plan.recomputed_blocks + plan.offloaded_blocks;
}

TEST(Planner, WithMoreMemoryARunNeverSavesMore) {
  const PlanRequest request = request_for(kHopper, 4, 2048);
  const Plan smallest = plan_for(request, 1);
  const Plan fastest = plan_for(request, std::nullopt);
  EXPECT_FALSE(smallest.fits());
  EXPECT_EQ(smallest.offloaded_blocks, 12);
  EXPECT_TRUE(fastest.fits());

  int64_t before = savings(smallest);
  const int64_t span = fastest.memory.total() - smallest.memory.total();
  for (int step = 0; step <= 20; ++step) {
    const int64_t limit = smallest.memory.total() + span * step / 20;
    const Plan plan = plan_for(request, limit);
    EXPECT_TRUE(plan.fits());
    EXPECT_LE(plan.memory.total(), limit);
    EXPECT_LE(savings(plan), before) << describe(plan);
    EXPECT_TRUE(plan.offloaded_blocks == 0 || plan.recomputed_blocks >= 11);
    before = savings(plan);
  }
  EXPECT_EQ(before, 0);
}

TEST(Planner, AnExplicitRecomputeChoiceIsKeptWhetherOrNotItFits) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.recompute = Recompute::On;
  EXPECT_EQ(plan_for(request, 80 * kGiB).recomputed_blocks, 12);
  request.recompute = Recompute::Off;
  const Plan plan = plan_for(request, 4 * kGiB);
  EXPECT_EQ(savings(plan), 0);
  EXPECT_FALSE(plan.fits());
}

TEST(Planner, TheLastBlockIsNotRecomputedWhereThatSavesNothing) {
  const PlanRequest request = request_for(kHopper, 4, 2048);
  const Plan plan = plan_for(request, plan_for(request, 1).memory.total() + kGiB / 2);
  EXPECT_TRUE(plan.fits());
  EXPECT_GT(plan.offloaded_blocks, 0);
  EXPECT_EQ(plan.recomputed_blocks, 11);
}

TEST(Planner, OnlySpareMemoryKeepsWeightsUnpacked) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  const int64_t smallest = plan_for(request, 1).memory.total();
  const Plan plain = plan_for(request, 200 * kGiB);
  EXPECT_EQ(plain.unpacked_blocks, 0);

  request.spends_spare_memory = true;
  const Plan roomy = plan_for(request, 200 * kGiB);
  EXPECT_EQ(roomy.unpacked_blocks, 12);
  EXPECT_NEAR(roomy.memory.total() - plain.memory.total(), roomy.memory.unpacked, kGiB);
  EXPECT_THAT(describe(roomy), HasSubstr("keeps 12 blocks unpacked"));
  const Plan some = plan_for(request, (plain.memory.total() + roomy.memory.total()) / 2);
  EXPECT_TRUE(some.fits());
  EXPECT_NEAR(some.unpacked_blocks, 6, 1);
  EXPECT_EQ(savings(some), 0);
  EXPECT_TRUE(plan_for(request, smallest).fits());
  EXPECT_EQ(plan_for(request, std::nullopt).unpacked_blocks, 0);
}

TEST(Planner, ALimitThatThePlainPlanMeetsOffloadsNothing) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.recompute = Recompute::On;
  const int64_t plain = plan_for(request, std::nullopt).memory.total();
  request.spends_spare_memory = true;
  EXPECT_TRUE(plan_for(request, plain).fits());
  EXPECT_EQ(plan_for(request, plain).offloaded_blocks, 0);
}

TEST(Planner, OnlyAutoShardingKeepsBlocksResident) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.world_size = 16;
  request.ranks_per_node = 8;
  request.recompute = Recompute::Off;
  const Plan whole = plan_for(request, 80 * kGiB);
  EXPECT_EQ(whole.sharding, Sharding::None);

  const Plan tight = plan_for(request, whole.memory.total() - whole.memory.base_weights / 3);
  EXPECT_EQ(tight.sharding, Sharding::Node);
  EXPECT_THAT(tight.resident_blocks, testing::AllOf(testing::Gt(0), testing::Lt(12)));

  request.sharding = Sharding::Full;
  const Plan full = plan_for(request, 80 * kGiB);
  EXPECT_EQ(full.resident_blocks, 0);
  EXPECT_LT(full.memory.base_weights, whole.memory.base_weights / 15);
}

TEST(Planner, APagedOptimizerMovesOnlyWhenNothingElseMakesRoom) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.optimizer_bytes = [](int ranks) { return kGiB / ranks; };
  const int64_t least_on_device = plan_for(request, 1).memory.total();
  request.optimizer_can_page = true;
  EXPECT_FALSE(plan_for(request, least_on_device).optimizer_on_host);
  const Plan paged = plan_for(request, least_on_device - 1);
  EXPECT_TRUE(paged.optimizer_on_host);
  EXPECT_EQ(paged.memory.optimizer, 0);
}

TEST(Planner, APlanThatNeedsMoreOfTheHostThanItHasDoesNotFit) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  const int64_t least = plan_for(request, 1).memory.total();
  const Plan offloaded = plan_for(request, least);
  const int64_t pinned = offloaded.host_bytes;
  EXPECT_GE(offloaded.staging_bytes, 128 * kMiB);
  request.host_rooms = {{"node", 4 * (pinned + offloaded.staging_bytes), 4}};
  EXPECT_TRUE(plan_for(request, least).fits());
  request.host_rooms[0].free_bytes -= 1;
  EXPECT_TRUE(plan_for(request, least).fits_device());
  EXPECT_FALSE(plan_for(request, least).fits());
  EXPECT_TRUE(plan_for(request, least + pinned).fits());
}

TEST(Planner, OnlyRank0NeedsRoomForACheckpoint) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.optimizer_bytes = [](int ranks) { return kGiB / ranks; };
  request.checkpoint_copies = 3;
  request.host_rooms = {{"first", 4 * kGiB, 2, true}, {"second", kGiB, 2, false}};
  EXPECT_TRUE(plan_for(request, std::nullopt).fits());
  request.host_rooms[0].free_bytes = 3 * kGiB;
  const Plan plan = plan_for(request, std::nullopt);
  ASSERT_FALSE(plan.fits());
  EXPECT_EQ(plan.overrun_room()->name, "first");
}

TEST(Planner, IfNoPlanFitsTheHostItNamesTheLeastShortfall) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.world_size = request.ranks_per_node = 4;
  request.sharding = Sharding::None;
  const int64_t offloading_all = plan_for(request, 1).memory.total();
  request.sharding = Sharding::Auto;
  request.host_rooms = {{"node", 0, 4}};
  const Plan plan = plan_for(request, offloading_all);
  EXPECT_EQ(plan.shortfall(), Shortfall{.host_bytes = 4 * plan.staging_bytes});
}

TEST(Planner, UnifiedMemoryIsSavedOnButNeverOffloadedTo) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.has_unified_memory = request.optimizer_can_page = true;
  const Plan smallest = plan_for(request, 1);
  EXPECT_EQ(smallest.host_bytes, 0);
  EXPECT_FALSE(smallest.optimizer_on_host);
  request.host_rooms = {{"node", smallest.host_use(1).total()}};
  const Plan plan = plan_for(request, 80 * kGiB);
  EXPECT_TRUE(plan.fits());
  EXPECT_GT(plan.recomputed_blocks, 0);
}

TEST(Planner, ALargeOptimizerIsSplitFirstAndASmallOneLast) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  request.world_size = request.ranks_per_node = 4;
  request.sharding = Sharding::None;
  request.optimizer_can_page = true;
  for (const int64_t bytes : {8 * kGiB, 8 * kMiB}) {
    request.optimizer_bytes = [bytes](int ranks) { return bytes / ranks; };
    const Plan roomy = plan_for(request, std::nullopt);
    EXPECT_FALSE(roomy.optimizer_is_split);
    const Plan tight = plan_for(request, roomy.memory.total() - 1);
    EXPECT_EQ(tight.optimizer_is_split, bytes > kGiB);
    EXPECT_EQ(savings(tight) == 0, bytes > kGiB);
    EXPECT_EQ(tight.memory.optimizer, bytes > kGiB ? bytes / 4 : bytes);
    const Plan smallest = plan_for(request, 1);
    EXPECT_TRUE(smallest.optimizer_is_split && smallest.optimizer_on_host);
    EXPECT_EQ(smallest.memory.optimizer, 0);
  }
}

TEST(Planner, NcclIsCountedForEachCommunicatorThatWillConnect) {
  const auto nccl_bytes = [](Target target, int ranks, Sharding sharding) {
    PlanRequest request = request_for(target, 4, 2048);
    request.world_size = ranks;
    request.ranks_per_node = std::min(ranks, 8);
    request.sharding = sharding;
    const MemoryUse use = plan_for(request, std::nullopt).memory;
    EXPECT_GT(use.buffers, use.nccl);
    return use.nccl;
  };
  Target ampere = kHopper;
  ampere.compute_capability = 80;
  EXPECT_EQ(nccl_bytes(ampere, 1, Sharding::Auto), 0);
  EXPECT_EQ(nccl_bytes(ampere, 8, Sharding::Node), kGiB);
  EXPECT_EQ(nccl_bytes(ampere, 16, Sharding::Full), kGiB);
  EXPECT_EQ(nccl_bytes(ampere, 16, Sharding::Node), 2 * kGiB);
  EXPECT_EQ(nccl_bytes(ampere, 16, Sharding::Auto), 2 * kGiB);
  EXPECT_EQ(nccl_bytes(kHopper, 8, Sharding::Auto), kGiB + 256 * kMiB);
}

TEST(Planner, PlansThatRunOtherOpsHaveOtherDigests) {
  PlanRequest request = request_for(kHopper, 4, 2048);
  const uint64_t digest = digest_of(plan_for(request, std::nullopt));
  EXPECT_EQ(digest_of(plan_for(request, std::nullopt)), digest);
  request.recompute = Recompute::On;
  EXPECT_NE(digest_of(plan_for(request, std::nullopt)), digest);
}

TEST(Planner, Fp8IsRefusedOffHopper) {
  PlanRequest request = request_for({DeviceKind::Cuda, DType::BF16, 89}, 1, 128);
  request.fp8 = true;
  EXPECT_THAT(refusal_of([&] { plan_for(request, std::nullopt); }), HasSubstr("this one is 8.9"));
}

TEST(Planner, WidthsThatNoGpuKernelTakesAreRefusedBeforeLoading) {
  const auto refusal_for = [](int64_t hidden) {
    const Toy toy{.blocks = 1, .hidden = hidden, .dtype = DType::BF16};
    const PlanRequest request = request_for({DeviceKind::Cuda, DType::BF16, 90}, 1, 128);
    return refusal_of([&] { make_plan(toy.graph(), request); });
  };
  EXPECT_THAT(refusal_for(16'416), HasSubstr("layers.0.norm.weight is a norm over 16416 values"));
  EXPECT_THAT(refusal_for(4096), HasSubstr("heads of size 1024"));
}

TEST(Buckets, PromiseFullSegmentsOnlyWhenNoRowIsSpare) {
  const auto promised = [](const Bucket& own, int64_t longest = 2048, int members = 1) {
    const Bucket limits{.tokens = 65536, .segments = 64, .longest = longest, .shared_tokens = 4096};
    return noting_full_segments(part_of(round_to_bucket(own, limits), members), own, limits)
        .full_segments;
  };
  EXPECT_EQ(promised({.tokens = 6144, .segments = 3, .longest = 2048}), 3);
  EXPECT_EQ(promised({.tokens = 6143, .segments = 3, .longest = 2048}), 0);
  EXPECT_EQ(promised({.tokens = 6144, .segments = 4, .longest = 2048}), 0);
  EXPECT_EQ(promised({.tokens = 34816, .segments = 17, .longest = 2048}), 0);  // padded to 36,864
  EXPECT_EQ(promised({.tokens = 4096, .segments = 3, .longest = 2048, .shared_tokens = 2048}), 0);
  EXPECT_EQ(promised({.tokens = 6144, .segments = 3, .longest = 2048}, 2048, 2), 3);
  EXPECT_EQ(promised({.tokens = 6144, .segments = 3, .longest = 2048}, 2048, 5), 0);  // 5 x 1,232
  EXPECT_EQ(promised({.tokens = 128, .segments = 2, .longest = 64}, 64), 0);
}

TEST(Buckets, AreFewAndPadByAtMostAnEighth) {
  const Bucket limits = request_for(kHopper, 32, 2048).limits;
  std::set<Bucket> buckets;
  for (int64_t tokens = 1024; tokens <= limits.tokens; tokens += 7) {
    const Bucket sizes{.tokens = tokens, .segments = 32, .labels = tokens, .longest = 1000};
    const Bucket bucket = round_to_bucket(sizes, limits);
    ASSERT_TRUE(bucket.holds(sizes) && limits.holds(bucket));
    ASSERT_LE(bucket.tokens, tokens + tokens / 8);
    buckets.insert(bucket);
  }
  EXPECT_LE(buckets.size(), 8 * 6 + 1);
}

}  // namespace
}  // namespace shardtune::test
