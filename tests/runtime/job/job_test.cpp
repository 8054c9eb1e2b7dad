// Whole jobs, watched from outside: how each ends, and what it says.

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "core/random.h"
#include "parallel/environment.h"
#include "runtime/job/output_claim.h"
#include "support/process.h"

namespace shardtune {
namespace {

using namespace test;
using testing::HasSubstr;

class Jobs : public testing::Test {
 protected:
  Words probe(const std::string& scenario, int hang_timeout = 100) const {
    const Path program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("job_probe");
    return {program, scenario, output_, std::to_string(hang_timeout)};
  }
  static bool prints(const Process& job, std::string_view text) {
    return eventually([&] { return job.errors().find(text) != std::string::npos; });
  }
  static void expect_one_error(Process& job, int status, const std::string& message) {
    EXPECT_EQ(job.wait(), status);
    EXPECT_THAT(job.errors(), HasSubstr("error: " + message));
    EXPECT_EQ(count_occurrences(job.errors(), "error: "), 1) << job.errors();
  }
  static void expect_stop_at_one_step(Process& job, int ranks) {
    EXPECT_EQ(job.wait(), 75) << job.errors();
    const std::string output = job.output();
    ASSERT_THAT(output, HasSubstr("stopped after step"));
    EXPECT_EQ(count_occurrences(output, output.substr(0, output.find('\n') + 1)), ranks) << output;
  }
  static std::string rank_in(int rank, const char* phase) {
    return fmt::format("rank {} on {} ({})", rank, host_name(), phase);
  }

  TemporaryFolder folder_;
  Path output_ = folder_ / "runs/first";
};

TEST_F(Jobs, ThatFinishLeaveTheirStatusAndNothingElse) {
  Process job(mpirun(2) + probe("finish"));
  ASSERT_EQ(job.wait(), 0) << job.errors();
  EXPECT_EQ(job.errors(), "");
  EXPECT_EQ(read_status(output_).state, "finished");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(output_), {}), 1);
}

TEST_F(Jobs, ThatEveryRankRefusesSaySoOnceAndLeaveNoFolder) {
  Process job(mpirun(3) + probe("all-refuse"));
  expect_one_error(job, 2, "the input is bad");
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Jobs, ThatAreRefusedKeepTheEarlierStatus) {
  ASSERT_EQ(Process(probe("finish")).wait(), 0);
  const std::string before = read_file(output_ / kStatusFile);
  Process job(probe("root-refuses"));
  expect_one_error(job, 2, "no model");
  EXPECT_EQ(read_file(output_ / kStatusFile), before);
}

TEST_F(Jobs, ThatOneRankRefusesNameIt) {
  Process job(mpirun(3) + probe("one-refuses"));
  expect_one_error(job, 2, rank_in(1, "loading the model") + ": its file is bad");
}

TEST_F(Jobs, InWhichOneRankThrowsEndAndRecordWhy) {
  Process job(mpirun(2) + probe("one-fails"));
  expect_one_error(job, 1, rank_in(1, "loading the model") + ": its disk broke");
  EXPECT_EQ(read_status(output_).state, "failed");
  EXPECT_THAT(read_status(output_).error, HasSubstr("its disk broke"));
}

TEST_F(Jobs, WhoseRanksHaveDifferentOptionsAreRefusedWithTheLine) {
  Process job(mpirun(3) + probe("options-differ"));
  expect_one_error(job, 2, "the ranks do not have the same options");
  EXPECT_THAT(job.errors(),
              HasSubstr("\"seed: 0\" but rank 2 on " + host_name() + " has \"seed: 1\""));
}

TEST_F(Jobs, NameARankThatIsKilled) {
  for (const int rank : {0, 1}) {
    Process job(mpirun(2) + probe("step"));
    ASSERT_TRUE(prints(job, "stepping"));
    ASSERT_TRUE(job.signal_rank(rank, SIGKILL));
    EXPECT_GT(job.wait(), 0);
    EXPECT_THAT(job.errors(), testing::ContainsRegex(fmt::format("rank {} on .* is gone", rank)));
    EXPECT_EQ(read_status(output_).state, rank == 0 ? "killed" : "failed");
  }
}

TEST_F(Jobs, NameRankZeroWhenItFreezes) {
  Process job(mpirun(2) + probe("step", 2));
  ASSERT_TRUE(prints(job, "stepping"));
  ASSERT_TRUE(job.signal_rank(0, SIGSTOP));
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.errors(), testing::ContainsRegex("rank 0 on .* has been silent for 2 s"));
  // mpirun wakes it in order to end it, and it must not then blame the rank that gave up on it.
  EXPECT_EQ(count_occurrences(job.errors(), "error: "), 1) << job.errors();
  EXPECT_THAT(read_status(output_).error, Not(HasSubstr("rank 1")));
}

TEST_F(Jobs, NameARankWhoseHeartBeatsButWhichIsStuck) {
  for (const char* scenario : {"one-sticks", "one-spins-on-a-gpu"}) {
    Process job(mpirun(2) + probe(scenario, 2));
    expect_one_error(job, 1, rank_in(1, "loading the model") + " has made no progress for 2 s");
  }
}

TEST_F(Jobs, WhoseNetworkFailsEndWithoutWaitingForTheTimeout) {
  Process job(mpirun(2) + probe("one-loses-its-link", 1000));
  expect_one_error(job, 1, rank_in(1, "loading the model") + ": the cable is out");
}

TEST_F(Jobs, WaitForARankThatWorksForLongerThanTheTimeout) {
  Process job(mpirun(2) + probe("one-is-slow", 2));
  EXPECT_EQ(job.wait(), 0) << job.errors();
}

TEST_F(Jobs, StopAtOneStepOnAnySignalToAnyRank) {
  for (const auto& [rank, signal] : {std::pair(0, SIGINT), {1, SIGTERM}, {2, SIGUSR1}}) {
    Process job(mpirun(3) + probe("step"));
    ASSERT_TRUE(prints(job, "stepping"));
    ASSERT_TRUE(job.signal_rank(rank, signal));
    expect_stop_at_one_step(job, 3);
    EXPECT_THAT(job.errors(), HasSubstr(fmt::format("rank {} received SIG", rank)));
    EXPECT_EQ(read_status(output_).state, "stopped");
  }
}

TEST_F(Jobs, ThatAreSlowToStopDieAtASecondCtrlC) {
  Process job(probe("never-stop"));
  ASSERT_TRUE(prints(job, "stepping"));
  ::kill(job.pid(), SIGINT);
  ASSERT_TRUE(prints(job, "received SIGINT"));
  eventually([&] { return ::kill(job.pid(), SIGINT) != 0 || job.has_ended(); });
  EXPECT_EQ(job.wait(), 128 + SIGINT);
}

TEST_F(Jobs, StopBeforeSlurmsTimeLimit) {
  const auto end = static_cast<int64_t>(seconds_since_epoch()) + 4;
  Process job(Words{fmt::format("SLURM_JOB_END_TIME={}", end)} + probe("step"));
  expect_stop_at_one_step(job, 1);
  EXPECT_THAT(job.errors(), HasSubstr("time limit is near"));
}

TEST_F(Jobs, ThatAreStillLoadingStopAtOnce) {
  Process job(mpirun(2) + probe("load-for-ever"));
  ASSERT_TRUE(prints(job, "loading"));
  ASSERT_TRUE(job.signal_rank(1, SIGTERM));
  EXPECT_EQ(job.wait(), 75);
  EXPECT_THAT(job.errors(), HasSubstr("nothing new to save"));
}

TEST_F(Jobs, CannotShareAFolderAndShowTheirProgress) {
  Process first(mpirun(2) + probe("step"));
  ASSERT_TRUE(prints(first, "stepping"));
  Process second(probe("finish"));
  expect_one_error(second, 2, "output_dir: " + output_.string() + " is in use by another job");

  ASSERT_TRUE(eventually([&] { return read_status(output_).ranks.at(1).tokens_per_s > 0; }));
  const JobStatus status = read_status(output_);
  EXPECT_EQ(status.state, "running");
  EXPECT_EQ(status.ranks.at(1).phase, "training");
  EXPECT_THAT(describe(status, status.updated_at), HasSubstr(" of 1000000, loss 1.5000"));
}

TEST_F(Jobs, StartedBySrunWithoutAPmiAreRefused) {
  Process job(Words{"SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0"} + probe("finish"));
  expect_one_error(job, 2, "srun started 4 tasks with no PMI");
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Jobs, TypedIntoTheShellOfAStepRunAlone) {
  const Words step{"SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0", "SLURM_PTY_PORT=1"};
  Process typed(step + Words{"SLURM_TASK_PID=1"} + probe("finish"));
  EXPECT_EQ(typed.wait(), 0) << typed.errors();

  Process task(step + Words{"sh", "-c", R"(SLURM_TASK_PID=$$ exec "$@")", "sh"} + probe("finish"));
  expect_one_error(task, 2, "srun started 4 tasks with no PMI");
}

// Connects to this test's own job, on loopback.
int connect_to(int port) {
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  return socket;
}

TEST_F(Jobs, IgnoreGarbageOnTheControlPort) {
  Process job(mpirun(2) + probe("step"));
  ASSERT_TRUE(prints(job, "stepping"));
  const int port = read_status(output_).control_port;

  std::string noise(100000, '\0');
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = static_cast<char>(random_bits(1, i));
  const std::string wrong_token = std::string(32, '0') + '\1' + std::string(200, '\0');
  for (const std::string& garbage : {noise, wrong_token, std::string(4096, '\xff')}) {
    const int socket = connect_to(port);
    ::send(socket, garbage.data(), garbage.size(), MSG_NOSIGNAL);
    char answer = 0;
    EXPECT_LE(::recv(socket, &answer, 1, 0), 0) << "the connection is closed unanswered";
    ::close(socket);
  }
  std::vector<int> silent(100);
  for (int& socket : silent) socket = connect_to(port);
  char answer = 0;
  EXPECT_LE(::recv(silent.front(), &answer, 1, 0), 0) << "only so many strangers are kept";

  ASSERT_TRUE(job.signal_rank(1, SIGUSR1));
  expect_stop_at_one_step(job, 2);
  for (const int socket : silent) ::close(socket);
}

}  // namespace
}  // namespace shardtune
