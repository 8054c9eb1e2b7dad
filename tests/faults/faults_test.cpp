// Real training jobs on two ranks, to which real accidents happen. Whatever the accident, running
// the job again must give the very bytes of a run that had none.

#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/random.h"
#include "faults/fixture.h"
#include "io/checkpoint/checkpoint.h"
#include "runtime/job/output_claim.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;
using namespace test;
using testing::ContainsRegex;
using testing::HasSubstr;

class Faults : public Accident {
 protected:
  static const Path& unbroken() {
    static const TemporaryFolder kFolder;
    if (fs::is_empty(kFolder.path())) {
      Process job(two_ranks(arguments(kFolder.path())));
      EXPECT_EQ(job.wait(), 0) << job.errors();
    }
    return kFolder.path();
  }

  Words job_words() const { return two_ranks(arguments(output_)); }

  // Stops rank 0 the moment that it creates a file, which polling would be too slow for.
  void freeze_in_next_save(Process& job) const {
    const auto writer = static_cast<pid_t>(read_status(output_).pid);
    pollfd watch{.fd = ::inotify_init1(IN_CLOEXEC), .events = POLLIN};
    ASSERT_GE(::inotify_add_watch(watch.fd, checkpoints_.c_str(), IN_CREATE), 0);
    eventually([&] { return ::poll(&watch, 1, 100) > 0 || job.has_ended(); });
    if (::getsid(writer) == job.pid()) ::kill(writer, SIGSTOP);
    ::close(watch.fd);
  }

  // Returns what the job printed.
  std::string expect_to_finish_unharmed() const {
    Process job(job_words());
    EXPECT_EQ(job.wait(), 0) << job.errors();
    EXPECT_EQ(rows_in(output_).size(), kSteps);
    EXPECT_EQ(rows_in(output_), rows_in(unbroken()));
    EXPECT_TRUE(adapter_in(output_) == adapter_in(unbroken()));
    for (const auto& entry : fs::recursive_directory_iterator(output_)) {
      EXPECT_THAT(entry.path().lexically_relative(output_).string(), Not(HasSubstr("tmp")));
    }
    return job.errors();
  }

  // Makes the folder that of a job that died after its last save but one.
  void start_from_step_78() const {
    fs::copy(unbroken(), output_, fs::copy_options::recursive);
    fs::remove_all(output_ / "adapter");
    fs::remove(checkpoint(80));
  }

  void expect_saved_stop(Process& job) const {
    EXPECT_EQ(job.wait(), 75) << job.errors();
    EXPECT_EQ(list_checkpoints(checkpoints_).back().step, rows_in(output_).size());
    Process status({program(), "status", output_});
    EXPECT_EQ(status.wait(), 0);
    EXPECT_THAT(status.output(), ContainsRegex(fmt::format("stopped .*\nstep {} of 1000000, loss",
                                                           rows_in(output_).size())));
  }

  // As Slurm does it, to every process, while a rank needs longer than mpirun would allow.
  void expect_shield_to_hold(const Words& variables) const {
    Process job(variables + Words{program(), "--shield"} + two_ranks(endless_arguments()));
    wait_for_step(job, 3);
    ASSERT_TRUE(job.signal_rank(0, SIGSTOP));
    job.signal_all(SIGTERM);
    std::this_thread::sleep_for(std::chrono::seconds(3));
    EXPECT_THAT(job.errors(), Not(HasSubstr("stopped after"))) << "mpirun woke it, to end it";
    ASSERT_TRUE(job.signal_rank(0, SIGCONT));
    expect_saved_stop(job);
  }

  Path checkpoint(int step) const { return checkpoint_path(checkpoints_, step); }
};

TEST_F(Faults, TwentyKillsAtSeededMomentsLoseNothing) {
  const std::vector<std::string> right_rows = rows_in(unbroken());
  int kills = 0;
  int kills_in_a_save = 0;  // which leave a half-written file
  for (uint64_t round = 0; kills < 20 || kills_in_a_save == 0; ++round) {
    ASSERT_LT(round, 100);
    SCOPED_TRACE(fmt::format("round {}", round));
    const auto draw = [&](uint64_t which, uint64_t below) {
      return random_bits(round, which) % below;
    };
    const size_t done = rows_in(output_).size();
    Process job(Words{"OMPI_MCA_odls_base_sigkill_timeout=0"} + job_words());
    if (round % 5 == 4) {  // while it starts and restores
      eventually([&] { return !job.errors().empty(); });
      std::this_thread::sleep_for(std::chrono::microseconds(draw(0, 40000)));
    } else {
      wait_for_step(job, done + 2 + draw(1, 3));
      std::this_thread::sleep_for(std::chrono::microseconds(draw(2, 10000)));
      if (round % 2 == 1 && fs::exists(checkpoints_)) freeze_in_next_save(job);
    }
    if (const int victim = static_cast<int>(draw(3, 3)); victim < 2) {
      job.signal_rank(victim, SIGKILL);
    } else {
      job.kill_all();
    }

    const int status = job.wait();
    job.kill_all();
    ASSERT_TRUE(status != -1 && status != 2) << job.errors();
    const std::vector<std::string> rows = rows_in(output_);
    ASSERT_LE(rows.size(), right_rows.size());
    ASSERT_TRUE(std::equal(rows.begin(), rows.end(), right_rows.begin()));
    for (const CheckpointFile& file : list_checkpoints(checkpoints_)) {
      ASSERT_EQ(refusal_of([&] { read_checkpoint(file.path); }), "(accepted)");
    }
    if (status != 0) ++kills;
    if (fs::exists(checkpoints_)) {
      const auto files = std::distance(fs::directory_iterator(checkpoints_), {});
      if (files > std::ssize(list_checkpoints(checkpoints_))) ++kills_in_a_save;
    }
    if (rows.size() < kSteps) continue;
    expect_to_finish_unharmed();
    fs::remove_all(output_);
  }
  expect_to_finish_unharmed();
  fmt::print("{} kills, after {} of which a half-written checkpoint was there\n", kills,
             kills_in_a_save);
}

TEST_F(Faults, SigtermToOneRankSavesAndStopsBoth) {
  Process job(two_ranks(endless_arguments()));
  wait_for_step(job, 3);
  ASSERT_TRUE(job.signal_rank(1, SIGTERM));
  expect_saved_stop(job);
}

TEST_F(Faults, TheMpirunScriptTurnsSignalsIntoASavedStop) {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR2, SIGXCPU}) {
    const Words script{"SHARDTUNE=" + program().string(), source_path("launch/mpirun.sh"), "-np",
                       "2"};
    const size_t done = rows_in(output_).size();
    Process job(script + endless_arguments());
    wait_for_step(job, done + 3);
    ::kill(-job.pid(), signal);  // to the whole group, as a terminal does
    expect_saved_stop(job);
  }
}

TEST_F(Faults, TheMpirunScriptTakesACtrlCThatComesTwiceAsOne) {
  Process job(
      Words{"SHARDTUNE=" + program().string(), source_path("launch/mpirun.sh"), "-np", "2"} +
      endless_arguments());
  wait_for_step(job, 3);
  ::kill(job.pid(), SIGINT);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  ::kill(-job.pid(), SIGINT);  // as `timeout` does
  expect_saved_stop(job);
}

TEST_F(Faults, AShieldedMpirunOutlivesSigtermUntilTheRanksHaveSaved) { expect_shield_to_hold({}); }

TEST_F(Faults, SoDoesThatOfOpenMpi5) {
  const Path mpi = source_path(".deps/openmpi5");
  if (!fs::exists(mpi / "bin/mpirun")) GTEST_SKIP() << "needs scripts/setup openmpi5";
  expect_shield_to_hold({fmt::format("PATH={}/bin:{}", mpi.string(), std::getenv("PATH")),
                         fmt::format("LD_LIBRARY_PATH={}/lib", mpi.string())});
}

TEST_F(Faults, AFrozenRankEndsTheJobAndIsNamed) {
  Process job(two_ranks(endless_arguments() + Words{"--hang_timeout", "5"}));
  wait_for_step(job, 3);
  ASSERT_TRUE(job.signal_rank(1, SIGSTOP));
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.errors(), ContainsRegex("error: rank 1 on .* has been silent for 5 s"));
  EXPECT_TRUE(eventually([&] { return !job.signal_rank(1, 0); })) << "the frozen rank is gone too";
}

TEST_F(Faults, ARankWithABadFileEndsTheJobBeforeItTrains) {
  const std::string weights = read_file(model() / "model.safetensors");
  const std::string config = read_file(model() / "config.json");
  const std::string other_config = std::string(config).replace(config.find("1e-06"), 5, "1e-02");
  const std::vector<std::array<std::string, 3>> cases = {
      {"model.safetensors", weights.substr(0, weights.size() / 2),
       "error: rank 1 on .*model.safetensors"},
      {"config.json", other_config, "error: the ranks do not have the same model"}};
  for (const auto& [file, contents, message] : cases) {
    Words words = {"mpirun"};
    for (const char* node : {"good", "bad"}) {
      fs::remove_all(folder_ / node);
      fs::create_directories(folder_ / node);
      fs::copy(model(), folder_ / node / "model");
      words = words + Words{"-np", "1", "-wdir", folder_ / node, program()} +
              arguments(output_, "model") + Words{":"};
    }
    words.pop_back();
    write_file(folder_ / "bad/model" / file, contents);

    Process job(words);
    EXPECT_EQ(job.wait(), 2) << file;
    EXPECT_THAT(job.errors(), ContainsRegex(message));
    EXPECT_EQ(count_occurrences(job.errors(), "error: "), 1) << job.errors();
    EXPECT_FALSE(fs::exists(output_));
  }
}

TEST_F(Faults, ACutOrFlippedCheckpointIsNamedAndTheOneBeforeIsUsed) {
  for (const bool cut : {true, false}) {
    fs::remove_all(output_);
    start_from_step_78();
    std::string bytes = read_file(checkpoint(78));
    if (cut) {
      bytes.resize(bytes.size() / 2);
    } else {
      const Checkpoint whole = read_checkpoint(checkpoint(78));
      const auto& tensor = whole.adapter.tensors.back().bytes;
      bytes.at(bytes.find(reinterpret_cast<const char*>(tensor.data()), 0, tensor.size())) ^= 1;
    }
    write_file(checkpoint(78), bytes);
    const std::string log = expect_to_finish_unharmed();
    EXPECT_THAT(log, ContainsRegex("warning: [^\n]*step-000078.h5"));
  }
}

TEST_F(Faults, AFullDiskLeavesTheOlderCheckpointsWhole) {
  // The disk is a small tmpfs that only this job can see, filled until half a checkpoint fits.
  const Words own_mounts = {"unshare", "--map-root-user", "--mount", "sh", "-c"};
  const std::string mount = "mount -t tmpfs -o size=8m tmpfs \"$0\"";
  if (Process(own_mounts + Words{mount, folder_.path()}).wait() != 0) {
    GTEST_SKIP() << "needs to mount a tmpfs in a namespace of its own";
  }
  start_from_step_78();
  const std::string script = fmt::format(
      R"(mv "$0" "$0.real" && mkdir "$0" && {} && cp -r "$0.real/." "$0" || exit 99
         cat /dev/zero >"$0/filler"; truncate --size=-{} "$0/filler"
         "$@"; status=$?
         rm -r "$0/filler" "$0.real" && cp -r "$0" "$0.real" && exit $status)",
      mount, fs::file_size(checkpoint(78)) / 2);
  Process job(own_mounts + Words{script, output_} + job_words());
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.errors(), ContainsRegex("step-000080.h5.*No space left on device"));

  fs::rename(output_.string() + ".real", output_);
  EXPECT_EQ(std::distance(fs::directory_iterator(checkpoints_), {}), 2);
  for (const int step : {76, 78}) {
    EXPECT_TRUE(read_file(checkpoint(step)) ==
                read_file(checkpoint_path(unbroken() / "checkpoints", step)));
  }
  expect_to_finish_unharmed();
}

TEST_F(Faults, AJobThatAFullDiskEndsStillSaysThatItFailed) {
  const Words own_mounts = {"unshare", "--map-root-user", "--mount", "sh", "-c"};
  const std::string mount = "mount -t tmpfs -o size=4m tmpfs \"$0\"";
  fs::create_directory(output_);
  if (Process(own_mounts + Words{mount, output_}).wait() != 0) {
    GTEST_SKIP() << "needs to mount a tmpfs in a namespace of its own";
  }
  // The filler takes any room that the job frees as it fails.
  const std::string script = mount + R"(
      "$@" & job=$!
      until [ -s "$0/metrics.jsonl" ]; do sleep 0.01; done
      while [ -e "$0/.lock" ]; do cat /dev/zero >>"$0/filler" 2>/dev/null; done
      wait $job; "$1" status "$0")";
  Process job(own_mounts + Words{script, output_} + one_rank(endless_arguments()) +
              Words{"--save_strategy", "no"});
  EXPECT_EQ(job.wait(), 0);
  EXPECT_THAT(job.output(), ContainsRegex(": failed .*No space left on device"));
}

}  // namespace
}  // namespace shardtune
