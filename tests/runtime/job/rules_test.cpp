// The rules for devices, hangs and time limits, on machines and clocks that are made up.

#include "runtime/job/control/supervisor.h"
#include "runtime/job/control/time_limit.h"
#include "runtime/job/device_choice.h"
#include "runtime/job/status.h"
#include "support/files.h"

namespace shardtune {
namespace {

using control::Kind;
using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

RankSurvey rank_seeing(const std::vector<int>& gpus, const std::string& host = "node1") {
  RankSurvey rank{.host = host, .why_no_gpu = "no driver", .cores = {0, 1, 2, 3, 4, 5}};
  for (const int gpu : gpus) {
    rank.gpus.push_back({.name = "H100",
                         .uuid = fmt::format("{}-GPU-{}", host, gpu),
                         .compute_capability = 90,
                         .cudnn_version = 9'19'00});
  }
  return rank;
}

std::vector<int> chosen(const std::vector<RankSurvey>& ranks, int Device::*field) {
  std::vector<int> values;
  for (const Device& device : choose_devices(ranks, DeviceRequest::Auto).devices) {
    values.push_back(device.*field);
  }
  return values;
}

std::string device_refusal(const std::vector<RankSurvey>& ranks,
                           DeviceRequest request = DeviceRequest::Auto) {
  return refusal_of([&] { choose_devices(ranks, request); });
}

TEST(Devices, ARankTakesItsOwnGpuWhetherItSeesOneSomeOrAll) {
  const RankSurvey all = rank_seeing({0, 1, 2, 3});
  EXPECT_THAT(chosen({all, all, all, all}, &Device::gpu_index), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(chosen({rank_seeing({0}), rank_seeing({1}), rank_seeing({2}), rank_seeing({3})},
                     &Device::gpu_index),
              ElementsAre(0, 0, 0, 0));
  const RankSurvey low = rank_seeing({0, 1});
  const RankSurvey high = rank_seeing({2, 3});
  EXPECT_THAT(chosen({low, high, low, high}, &Device::gpu_index), ElementsAre(0, 0, 1, 1));
  const RankSurvey far = rank_seeing({0, 1}, "node2");
  EXPECT_THAT(chosen({low, far, low, far}, &Device::gpu_index), ElementsAre(0, 0, 1, 1));
}

TEST(Devices, TwoRanksShareAGpuOnlyIfEachHasItsOwnNcclHostId) {
  std::vector<RankSurvey> ranks = {rank_seeing({0}), rank_seeing({0})};
  EXPECT_THAT(device_refusal(ranks), HasSubstr("ranks 0 and 1 on node1 would share a GPU"));
  ranks[0].nccl_host_id = ranks[1].nccl_host_id = "same";
  EXPECT_THAT(device_refusal(ranks), HasSubstr("would share a GPU"));
  ranks[1].nccl_host_id = "other";
  EXPECT_THAT(chosen(ranks, &Device::ranks_sharing), ElementsAre(2, 2));
}

TEST(Devices, SlurmHidingTheGpusOfANeighbourGetsAWarning) {
  const auto warning = [](std::vector<RankSurvey> ranks) {
    for (RankSurvey& rank : ranks) rank.slurm_granted_gpus = true;
    return choose_devices(ranks, DeviceRequest::Auto).warning;
  };
  EXPECT_THAT(warning({rank_seeing({0}), rank_seeing({1})}),
              AllOf(HasSubstr("rank 0 on node1 cannot see the GPU of rank 1"),
                    HasSubstr("--gpu-bind=none")));
  EXPECT_EQ(warning({rank_seeing({0, 1}), rank_seeing({0, 1})}), "");
  EXPECT_EQ(warning({rank_seeing({0}), rank_seeing({0}, "node2")}), "");
}

TEST(Devices, TheCpuIsNeverASilentFallback) {
  RankSurvey bare = rank_seeing({}, "node2");
  EXPECT_EQ(choose_devices({bare}, DeviceRequest::Auto).reason, "no GPU: no driver");
  EXPECT_THAT(device_refusal({bare}, DeviceRequest::Cuda), HasSubstr("no working GPU (no driver)"));
  EXPECT_THAT(device_refusal({rank_seeing({0}), bare}), HasSubstr("but rank 1 on node2 has no"));
  bare.slurm_granted_gpus = true;
  EXPECT_THAT(device_refusal({bare}), HasSubstr("Slurm granted this job GPUs"));
  EXPECT_EQ(choose_devices({bare}, DeviceRequest::Cpu).reason, "device: cpu");
}

TEST(Devices, RanksShareTheCoresThatTheyHaveInCommon) {
  const RankSurvey unbound = rank_seeing({});
  EXPECT_THAT(chosen({unbound, unbound, unbound}, &Device::threads), ElementsAre(2, 2, 2));
  RankSurvey bound = unbound;
  bound.cores = {6, 7};
  EXPECT_THAT(chosen({unbound, bound, rank_seeing({}, "node2")}, &Device::threads),
              ElementsAre(6, 2, 6));
}

Device device_with(int compute_capability, int cudnn_version = 9'19'00) {
  RankSurvey rank = rank_seeing({0});
  rank.gpus[0].compute_capability = compute_capability;
  rank.gpus[0].cudnn_version = cudnn_version;
  return choose_devices({rank}, DeviceRequest::Auto).devices[0];
}

TEST(Devices, TheGpuDecidesTheAutomaticDtype) {
  EXPECT_EQ(target_of(device_with(80), std::nullopt).dtype, DType::BF16);
  EXPECT_EQ(target_of(device_with(75), std::nullopt).dtype, DType::F16);
  EXPECT_THAT(refusal_of([] { target_of(device_with(75), DType::BF16); }), HasSubstr("has 7.5"));
  EXPECT_THAT(refusal_of([] { target_of(Device{}, DType::BF16); }),
              HasSubstr("CPU computes in fp32"));
}

TEST(Devices, AGpuBeforeTuringIsRefusedByARunAndByAPlan) {
  EXPECT_THAT(refusal_of([] { device_with(70); }), HasSubstr("has compute capability 7.0"));
  const Device planned{.kind = DeviceKind::Cuda,
                       .gpu = {.name = "V100", .compute_capability = 70},
                       .compute_capability = 70};
  EXPECT_THAT(refusal_of([&] { target_of(planned, std::nullopt); }), HasSubstr("the V100 has"));
}

TEST(Devices, ADriverThatFailsIsNotTakenForNoGpu) {
  RankSurvey rank = rank_seeing({});
  rank.why_no_gpu = "driver version is insufficient";
  rank.driver_is_broken = true;
  EXPECT_THAT(device_refusal({rank}), HasSubstr("cannot start (driver version is insufficient)"));
  EXPECT_EQ(choose_devices({rank}, DeviceRequest::Cpu).reason, "device: cpu");
}

TEST(Devices, OnlyGpusOfOneGenerationWorkTogether) {
  std::vector<RankSurvey> ranks = {rank_seeing({0}), rank_seeing({1})};
  for (const int other : {75, 80, 100, 120}) {
    ranks[1].gpus[0].compute_capability = other;
    EXPECT_THAT(device_refusal(ranks), HasSubstr("different generations")) << other;
  }
  ranks[0].gpus[0].compute_capability = 89;
  ranks[1].gpus[0].compute_capability = 80;
  EXPECT_THAT(chosen(ranks, &Device::compute_capability), ElementsAre(80, 80));
}

TEST(Devices, AnOldOrFaultyCudnnIsNeverUsed) {
  using Method = AttentionMethod;
  for (const int version : {9'05'01, 9'10'00, 9'10'01}) {
    const Device device = device_with(90, version);
    EXPECT_EQ(target_of(device, std::nullopt).attention, Method::Own) << version;
    EXPECT_THAT(refusal_of([&] { target_of(device, std::nullopt, Method::Cudnn); }),
                HasSubstr("but cuDNN 9."));
    EXPECT_EQ(target_of(device, DType::F32).attention, Method::Auto);
  }
  for (const int version : {9'06'00, 9'10'02})
    EXPECT_EQ(target_of(device_with(90, version), std::nullopt).attention, Method::Auto) << version;
}

TEST(Devices, TheCpuRefusesAGpusAttention) {
  EXPECT_THAT(refusal_of([] { target_of(Device{}, std::nullopt, AttentionMethod::Own); }),
              HasSubstr("need a GPU"));
}

class Supervising : public testing::Test {
 protected:
  void beat(int rank, double now, int64_t moves, bool waiting) {
    supervisor_.hear(rank, {.pulse = {.moves = moves, .waiting = waiting}, .text = "saving"}, now);
  }
  std::string verdict(double now) const {
    return supervisor_.judge(now, 10).value_or(control::Verdict{.message = "goes on"}).message;
  }
  control::Supervisor supervisor_{{"node1", "node2"}};
};

TEST_F(Supervising, LetsRanksWaitForAsLongAsOneMoves) {
  for (int second = 1; second < 1000; ++second) {
    beat(0, second, second, false);
    beat(1, second, 1, true);
    ASSERT_EQ(verdict(second), "goes on");
  }
}

TEST_F(Supervising, BlamesTheRankThatTheOthersWaitFor) {
  beat(0, 1, 1, true);
  beat(1, 2, 1, false);
  beat(0, 12, 1, true);
  beat(1, 12, 1, false);
  EXPECT_EQ(verdict(11.9), "goes on");
  EXPECT_THAT(verdict(12), HasSubstr("rank 1 on node2 (saving) has made no progress for 10 s"));
  beat(1, 12, 1, true);
  EXPECT_THAT(verdict(12), HasSubstr("every rank has been inside a collective"));
}

TEST_F(Supervising, BlamesADeadRankRatherThanTheErrorThatItsDeathCauses) {
  supervisor_.hear(0, {.kind = Kind::Trouble, .number = 1, .text = "connection reset"}, 1);
  EXPECT_EQ(verdict(1.1), "goes on");
  supervisor_.lose(1);
  EXPECT_THAT(verdict(1.2), HasSubstr("rank 1 on node2 (starting) is gone"));
}

TEST_F(Supervising, BlamesItsOwnFreezeForRanksThatHaveGivenUpOnIt) {
  supervisor_.note_own_silence(1);
  EXPECT_EQ(verdict(1), "goes on") << "the whole job may have been suspended";
  supervisor_.lose(1);
  EXPECT_THAT(verdict(1.1), HasSubstr("rank 0 on node1 (starting) has been silent for 10 s"));
  EXPECT_THAT(verdict(5), HasSubstr("rank 1 on node2 (starting) is gone"));
}

TEST(TimeLimit, LeavesRoomForTwoOfTheLongestStepsAndASave) {
  control::TimeLimit limit(1000, 0);
  EXPECT_FALSE(limit.is_near(500));  // loading is no step
  EXPECT_FALSE(limit.is_near(600));
  EXPECT_FALSE(limit.is_near(700));
  EXPECT_FALSE(limit.is_near(739));
  EXPECT_TRUE(limit.is_near(740));
  EXPECT_FALSE(control::TimeLimit(1000, 2000).is_near(2001));
  EXPECT_FALSE(control::TimeLimit(std::nullopt, 0).is_near(1e12));
}

TEST(RankTimes, WhatARankIsHeldUpBeyondTheLeastIsWaiting) {
  const RankTimes times = split_times({{10, 4, 100}, {10, 1, 100}});
  EXPECT_THAT(times,
              ElementsAre(testing::FieldsAre(6, 3, 1, 100), testing::FieldsAre(9, 0, 1, 100)));
}

TEST(RankTimes, ARankIsSlowOnlyIfItsTokensDoNotExplainIt) {
  const auto slow = [](const std::vector<OwnTime>& ranks) {
    return find_slow_rank(split_times(ranks)).value_or(SlowRank{-1}).rank;
  };
  EXPECT_EQ(slow({{10, 3, 100}, {10, 3, 100}, {10, 1, 100}}), 2);
  EXPECT_EQ(slow({{10, 3, 100}, {10, 3, 100}, {10, 1, 130}}), -1);
  EXPECT_EQ(slow({{10, 1.5, 100}, {10, 1, 50}}), -1) << "a GPU pads to its round's sizes";
  EXPECT_EQ(slow({{10, 0, 100}, {10, 9, 0}}), -1) << "an idle rank is no measure";
  EXPECT_EQ(slow({{10, 9.8, 100}, {10, 9.9, 100}}), -1) << "the network is what is slow";
  EXPECT_EQ(slow({{10, 0, 100}}), -1);
  EXPECT_FALSE(find_slow_rank({}));
}

TEST(Status, SurvivesItsFileAndReadsAsATable) {
  const JobStatus status{
      .state = "stopped",
      .slurm_job = "77",
      .started_at = 100,
      .updated_at = 4000,
      .step = 30,
      .total_steps = 40,
      .loss = 0.25,
      .seconds_left = 61,
      .ranks = {{"node17", "saving", 1234.4, int64_t{3} << 29, {1.8, 0.14, 0.06, 9}}}};
  EXPECT_EQ(describe(parse_status(status_json(status)).value(), 4005),
            "stopped 5 s ago, after 1 h 5 min (Slurm job 77); run it again to continue\n"
            "step 30 of 40, loss 0.2500, 1 min 1 s left\n\n"
            "rank  host    tokens/s  peak memory  compute  waiting  collectives  phase\n"
            "   0  node17      1234      1.5 GiB      90%       7%           3%  saving\n");
  EXPECT_FALSE(parse_status("{\"state\": 3}"));
}

}  // namespace
}  // namespace shardtune
