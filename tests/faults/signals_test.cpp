// Stop signals, sent to real training jobs as schedulers, terminals and wrappers send them.

#include <array>
#include <csignal>
#include <thread>

#include "core/random.h"
#include "core/text.h"
#include "faults/fixture.h"
#include "io/checkpoint/checkpoint.h"
#include "parallel/environment.h"

namespace shardtune::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array kStopSignals = {SIGTERM, SIGUSR1, SIGINT, SIGHUP, SIGUSR2, SIGXCPU};

class StopSignal : public Accident {
 protected:
  void expect_saved_stop(Process& job) const {
    ASSERT_EQ(job.wait(), 75) << job.errors();
    ASSERT_EQ(list_checkpoints(checkpoints_).back().step, rows_in(output_).size());
  }

  // One run is stopped again and again, then finished, and must equal a run that never stopped.
  // SHARDTUNE_TEST_SIGNALS sets how many times.
  void stop_at_seeded_moments(int ranks) const {
    const auto command = [&](const Path& output, int steps) {
      // With this schedule, max_steps changes no step.
      const Words words = arguments(output, model(), steps) +
                          Words{"--lr_scheduler_type", "constant_with_warmup", "--save_steps", "7"};
      return ranks == 1 ? Words{"OMP_NUM_THREADS=2"} + one_rank(words) : two_ranks(words);
    };
    const int64_t signals = environment_number("SHARDTUNE_TEST_SIGNALS").value_or(12);
    Words stops;
    for (int64_t round = 0; round < signals; ++round) {
      SCOPED_TRACE(fmt::format("round {}", round));
      const size_t done = rows_in(output_).size();
      Process job(command(output_, kEndless));
      wait_for_step(job, done + 1);
      std::this_thread::sleep_for(1us * (random_bits(round, 0) % 20000));
      const int signal = kStopSignals.at(round % kStopSignals.size());
      const int rank = static_cast<int>(random_bits(round, 1) % 2);
      ASSERT_TRUE(ranks == 1 ? ::kill(job.pid(), signal) == 0 : job.signal_rank(rank, signal));
      ASSERT_NO_FATAL_FAILURE(expect_saved_stop(job));
      stops.push_back(std::to_string(rows_in(output_).size()));
    }

    const int steps = static_cast<int>(rows_in(output_).size()) + 2;
    const Path unbroken = folder_ / "unbroken";
    // Naming the checkpoint allows max_steps to change.
    const Words resume = {"--resume_from_checkpoint", list_checkpoints(checkpoints_).back().path};
    for (const Words& words : {command(output_, steps) + resume, command(unbroken, steps)}) {
      Process job(words);
      ASSERT_EQ(job.wait(), 0) << job.errors();
    }
    const std::vector<std::string> rows = rows_in(output_);
    const std::vector<std::string> expected = rows_in(unbroken);
    ASSERT_EQ(rows.size(), expected.size());
    for (size_t row = 0; row < rows.size(); ++row)
      ASSERT_EQ(rows[row], expected[row]) << "it was stopped after the steps " << join(stops);
    EXPECT_TRUE(adapter_in(output_) == adapter_in(unbroken));
    fmt::print("{} stops in {} steps\n", signals, steps);
  }
};

TEST_F(StopSignal, AtSeededMomentsLosesNothingOnOneRank) { stop_at_seeded_moments(1); }
TEST_F(StopSignal, AtSeededMomentsLosesNothingOnTwoRanks) { stop_at_seeded_moments(2); }

TEST_F(StopSignal, CanReachOnlyTheOneThreadThatWaitsForIt) {
  Process job(Words{"OMP_NUM_THREADS=3"} + one_rank(endless_arguments()) +
              Words{"--save_strategy", "no"});
  wait_for_step(job, 2);
  int open_to_it = 0;
  for (const auto& thread :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/task", job.pid()))) {
    const std::string status = read_file(thread.path() / "status");
    const uint64_t blocked = std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
    if ((blocked >> (SIGTERM - 1) & 1) != 0) continue;
    EXPECT_NE(thread.path().filename(), std::to_string(job.pid())) << "the main thread computes";
    ++open_to_it;
  }
  EXPECT_EQ(open_to_it, 1);
}

TEST_F(StopSignal, ThatEndsTheReaderOfTheLogTooStillSaves) {
  const Words script = {"SHARDTUNE=" + program().string(), source_path("launch/mpirun.sh"), "-np",
                        "2"};
  for (const Words& command : {one_rank(endless_arguments()), script + endless_arguments()}) {
    for (const int signal : {SIGINT, SIGTERM}) {
      const size_t done = rows_in(output_).size();
      Process job(
          Words{"bash", "-c", R"(trap : INT TERM; env "$@" 2>&1 | tee; exit $PIPESTATUS)", "bash"} +
          command);
      wait_for_step(job, done + 2);
      ::kill(-job.pid(), signal);  // to the whole group, as a terminal does
      expect_saved_stop(job);
    }
  }
}

TEST_F(StopSignal, FromTimeoutSavesThoughItComesTwice) {
  Process job(Words{"timeout", "--preserve-status", "--signal=INT", "1000"} +
              one_rank(endless_arguments()));
  wait_for_step(job, 2);
  ::kill(job.pid(), SIGALRM);  // its time is up
  expect_saved_stop(job);
}

TEST_F(StopSignal, ForAHangUpIsIgnoredUnderNohup) {
  Process job(Words{"nohup"} + one_rank(endless_arguments()));
  wait_for_step(job, 2);
  ::kill(job.pid(), SIGHUP);
  wait_for_step(job, rows_in(output_).size() + 30);
  EXPECT_FALSE(job.has_ended());
}

}  // namespace
}  // namespace shardtune::test
