// Checks the communicators on whatever ranks and devices the program is started with. --launch
// starts three ranks itself, on two nodes; where there is a GPU they share it over real NCCL.

#include <chrono>
#include <cstdio>
#include <numeric>
#include <thread>

#include "core/math.h"
#include "core/random.h"
#include "parallel/communicator.h"
#include "parallel/gpu_progress.h"
#include "parallel/stalls.h"
#include "runtime/job/device.h"
#include "runtime/job/job.h"
#include "support/process.h"

namespace shardtune {
namespace {

using Floats = std::vector<float>;

const World* the_world = nullptr;
Backend* the_backend = nullptr;

// Magnitudes vary so much that the order of a sum shows in its bits.
Floats values_of(int rank, int64_t count) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = random_uniform(rank, i) * static_cast<float>(1 << (i + 5 * int64_t{rank}) % 16);
  }
  return values;
}

class DeviceFloats {
 public:
  explicit DeviceFloats(const Floats& values)
      : count_(std::ssize(values)), memory_(the_backend->allocate(bytes(), Space::Device)) {
    the_backend->copy(data(), values.data(), bytes());
    the_backend->synchronize();
  }
  float* data() const { return reinterpret_cast<float*>(memory_.get()); }
  int64_t bytes() const { return 4 * count_; }
  Floats read() const {
    Floats values(count_);
    the_backend->copy(values.data(), data(), bytes());
    the_backend->synchronize();
    return values;
  }

 private:
  int64_t count_;
  Memory memory_;
};

class Collectives : public testing::TestWithParam<Members> {
 protected:
  std::vector<int> members() const {
    std::vector<int> ranks(the_world->size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return GetParam() == Members::Job ? ranks : the_world->node_ranks();
  }
  Floats joined_parts(int64_t count) const {
    Floats whole;
    for (const int rank : members()) {
      const Floats part = values_of(rank, count);
      whole.insert(whole.end(), part.begin(), part.end());
    }
    return whole;
  }

  std::unique_ptr<Communicator> group_ = make_communicator(*the_world, GetParam(), *the_backend);
};

// One, fewer than the ranks, odd, and more than a round or a relay holds.
constexpr std::array<int64_t, 4> kCounts{1, 2, 1001, kMiB + 77};

TEST_P(Collectives, AGatherUndoesAScatterFromAnyRoot) {
  EXPECT_EQ(members().at(group_->rank()), the_world->rank());
  for (const int64_t count : kCounts) {
    const Floats expected = joined_parts(count);
    for (int root = 0; root < group_->size(); ++root) {
      const DeviceFloats source(expected);
      const DeviceFloats part{Floats(count)};
      const DeviceFloats whole{Floats(expected.size())};
      group_->scatter(group_->rank() == root ? source.data() : nullptr, part.data(), part.bytes(),
                      root);
      group_->all_gather(part.data(), whole.data(), part.bytes());
      EXPECT_TRUE(whole.read() == expected) << count << " values from root " << root;
    }
  }
}

TEST_P(Collectives, SumsHaveTheSameBitsOnEveryMemberAndEveryRun) {
  for (const int64_t count : kCounts) {
    const DeviceFloats first(values_of(the_world->rank(), count));
    const DeviceFloats second(values_of(the_world->rank(), count));
    group_->all_reduce(first.data(), count);
    group_->all_reduce(second.data(), count);
    const Floats sum = first.read();
    EXPECT_TRUE(sum == second.read());

    const auto sums =
        the_world->all_gather({reinterpret_cast<const char*>(sum.data()), 4 * sum.size()});
    EXPECT_TRUE(sums[the_world->rank()] == sums[members().front()]);

    const Floats terms = joined_parts(count);
    double worst = 0;
    for (int64_t i = 0; i < count; ++i) {
      double exact = 0;
      for (int member = 0; member < group_->size(); ++member) exact += terms[member * count + i];
      if (exact > 0) worst = std::max(worst, std::abs(sum[i] - exact) / exact);
    }
    EXPECT_LE(worst, group_->size() * 0x1p-24) << "half a unit in the last place for each term";
  }
}

TEST_P(Collectives, CanBeCapturedOnASideLaneAndReplayed) {
  constexpr int64_t kCount = 4096;
  const DeviceFloats part(values_of(the_world->rank(), kCount));
  const DeviceFloats whole{Floats(kCount * group_->size())};
  const DeviceFloats ones(Floats(kCount, 1));
  const auto fork = the_backend->make_event();
  const auto join = the_backend->make_event();
  const auto replay = the_backend->capture([&] {
    fork->record();
    the_backend->use_lane(Lane::Collective);
    fork->hold_lane();
    group_->all_gather(part.data(), whole.data(), part.bytes());
    group_->all_reduce(ones.data(), kCount);
    join->record();
    the_backend->use_lane(Lane::Compute);
    join->hold_lane();
  });
  replay();
  replay();
  EXPECT_TRUE(whole.read() == joined_parts(kCount));
  EXPECT_TRUE(ones.read() == Floats(kCount, static_cast<float>(group_->size() * group_->size())));
}

INSTANTIATE_TEST_SUITE_P(Among, Collectives, testing::Values(Members::Job, Members::Node),
                         [](const auto& info) { return info.index == 0 ? "Job" : "Node"; });

TEST(Teams, EachMemberGetsItsPartOfEveryOthersFromACapturedExchange) {
  const auto team = make_team_communicator(*the_world, the_world->size(), *the_backend);
  for (const int64_t count : kCounts) {
    const DeviceFloats sent(values_of(team->rank(), count * team->size()));
    const DeviceFloats received{Floats(count * team->size())};
    const auto replay =
        the_backend->capture([&] { team->all_to_all(sent.data(), received.data(), 4 * count); });
    replay();
    Floats expected;
    for (int member = 0; member < team->size(); ++member) {
      const Floats all = values_of(member, count * team->size());
      std::copy_n(all.begin() + count * team->rank(), count, std::back_inserter(expected));
    }
    EXPECT_TRUE(received.read() == expected) << count;
  }
}

TEST(GpuProgress, IsCountedAtEachReplayAndNotAtTheCapture) {
  const int64_t before = gpu_progress::marks_reached();
  const auto replay = the_backend->capture([] { gpu_progress::mark(*the_backend); });
  EXPECT_EQ(gpu_progress::marks_reached(), before);
  replay();
  replay();
  the_backend->synchronize();
  const bool is_gpu = the_backend->target().kind == DeviceKind::Cuda;
  EXPECT_EQ(gpu_progress::marks_reached() - before, is_gpu ? 2 : 0);
}

TEST(World, SharesTextOfAnyLength) {
  const World& world = *the_world;
  const auto text_of = [](int rank) { return std::string(size_t{70000} * rank, 'a') + '\0'; };
  const std::vector<std::string> texts = world.all_gather(text_of(world.rank()));
  for (int rank = 0; rank < world.size(); ++rank) {
    EXPECT_TRUE(texts.at(rank) == text_of(rank));
    EXPECT_TRUE(world.broadcast(text_of(world.rank()), rank) == text_of(rank));
  }
  EXPECT_EQ(world.broadcast(""), "");
  EXPECT_EQ(world.all_gather(""), std::vector<std::string>(world.size()));
  EXPECT_EQ(world.min(kGiB * 8 - world.rank()), kGiB * 8 - world.size() + 1);
  EXPECT_EQ(world.max(world.rank()), world.size() - 1);
}

TEST(SimulatedLink, TakesAsLongAsTheBytesWouldEachTimeItIsReplayed) {
  constexpr int64_t kCount = 1000;
  const auto link = make_simulated_communicator(8, 1e6, *the_backend);
  const DeviceFloats part(Floats(kCount, 3));
  const DeviceFloats whole{Floats(8 * kCount)};
  const auto replay = the_backend->capture([&] {
    link->all_gather(part.data(), whole.data(), part.bytes());  // 28,000 bytes
    link->all_reduce(part.data(), kCount);                      // 7,000 bytes
  });
  const auto start = std::chrono::steady_clock::now();
  replay();
  replay();
  the_backend->synchronize();
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(70));
  EXPECT_TRUE(whole.read() == Floats(8 * kCount, 3));
}

TEST(Stalls, GrowOnTheRanksThatWaitAtEachReplayAndNotOnTheLateOne) {
  constexpr std::chrono::milliseconds kLate(1000);
  const auto group = make_communicator(*the_world, Members::Job, *the_backend);
  const DeviceFloats ones(Floats(16, 1));
  const auto replay = the_backend->capture(
      [&] { stalls::count(*the_backend, [&] { group->all_reduce(ones.data(), 16); }); });
  const Memory pinned = the_backend->allocate(2 * sizeof(int64_t), Space::Host);
  auto* readings = reinterpret_cast<int64_t*>(pinned.get());
  const bool is_late = the_world->rank() == the_world->size() - 1;

  the_world->barrier();
  stalls::read(*the_backend, &readings[0]);
  for (int round = 0; round < 2; ++round) {
    if (is_late) std::this_thread::sleep_for(kLate);
    replay();
  }
  stalls::read(*the_backend, &readings[1]);
  the_backend->synchronize();
  const std::chrono::nanoseconds stalled(readings[1] - readings[0]);
  EXPECT_EQ(stalled > kLate * 5 / 4, !is_late) << stalled.count() << " ns";
}

// It needs 7 GiB on two ranks: run it with --gtest_also_run_disabled_tests.
TEST(LargeCollectives, DISABLED_APartMayExceedTwoGibibytes) {
  constexpr int64_t kBytes = 2 * kGiB + 4096;
  const auto group = make_communicator(*the_world, Members::Job, *the_backend);
  const Memory whole = the_backend->allocate(kBytes * group->size(), Space::Device);
  std::byte* own = whole.get() + kBytes * group->rank();
  the_backend->fill(own, group->rank() + 1, kBytes);
  group->all_gather(own, whole.get(), kBytes);
  for (int member = 0; member < group->size(); ++member) {
    uint8_t last = 0;
    the_backend->copy(&last, whole.get() + kBytes * (member + 1) - 1, 1);
    the_backend->synchronize();
    EXPECT_EQ(last, member + 1);
  }
}

int launch(const std::string& program) {
  using namespace test;
  Process job(mpirun(3) + Words{"env", "SHARDTUNE_RANKS_PER_NODE=2", "NCCL_SOCKET_IFNAME=lo", "sh",
                                "-c", "NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec \"$0\"",
                                program});
  const int status = job.wait();
  std::fputs((job.errors() + job.output()).c_str(), stdout);
  return status;
}

int run_cases(Job& job) {
  const Device device = bind_device(job, DeviceRequest::Auto);
  const auto backend = open_backend(device, target_of(device, std::nullopt));
  the_world = &job.world();
  the_backend = backend.get();
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace shardtune

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--launch") return shardtune::launch(argv[0]);
  return shardtune::Job::run(shardtune::OnStop::Die, [&](shardtune::Job& job) {
    GTEST_FLAG_SET(brief, !job.world().is_root());
    GTEST_FLAG_SET(color, "no");
    testing::InitGoogleTest(&argc, argv);
    return shardtune::run_cases(job);
  });
}
