// Jobs whose files are taken away while they run, or that meet a limit set by `ulimit`.

#include <sys/wait.h>
#include <csignal>

#include "faults/fixture.h"
#include "runtime/job/output_claim.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

class Storage : public Accident {
 protected:
  Words unsaved_job() const {
    return one_rank(endless_arguments()) + Words{"--save_strategy", "no"};
  }
  static Words under(const std::string& ulimit) {
    return {"bash", "-c", "ulimit " + ulimit + R"( && exec "$@")", "bash"};
  }
};

TEST_F(Storage, AJobWhoseFolderIsDeletedLeavesTheNextJobsAlone) {
  Process first(unsaved_job());
  wait_for_step(first, 2);
  ::kill(first.pid(), SIGSTOP);
  // It goes on writing until the signal has reached each of its threads.
  ASSERT_EQ(::waitpid(first.pid(), nullptr, WUNTRACED), first.pid());
  fs::remove_all(output_);
  ASSERT_EQ(Process(one_rank(arguments(output_, model(), 2))).wait(), 0);
  const std::string status = read_file(output_ / kStatusFile);

  ::kill(first.pid(), SIGTERM);  // which would make it save
  ::kill(first.pid(), SIGCONT);
  EXPECT_EQ(first.wait(), 1);
  EXPECT_THAT(first.errors(), HasSubstr("was removed, moved or taken by another job"));
  EXPECT_EQ(read_file(output_ / kStatusFile), status);
  EXPECT_EQ(std::distance(fs::directory_iterator(checkpoints_), {}), 1);
}

TEST_F(Storage, AJobWhoseFolderIsMovedEndsWithoutTrainingOn) {
  Process job(unsaved_job());
  wait_for_step(job, 2);
  fs::rename(output_, folder_ / "elsewhere");
  EXPECT_EQ(job.wait(), 1);
  EXPECT_FALSE(fs::exists(output_));
}

TEST_F(Storage, ALockFileThatIsDeletedAloneIsMadeAgain) {
  Process job(unsaved_job());
  wait_for_step(job, 2);
  fs::remove(output_ / ".lock");
  ASSERT_TRUE(eventually([&] { return fs::exists(output_ / ".lock"); }));
  EXPECT_EQ(Process(unsaved_job()).wait(), 2);
  ::kill(job.pid(), SIGTERM);
  EXPECT_EQ(job.wait(), 75) << job.errors();
}

TEST_F(Storage, ATokenCacheThatIsCutShortIsNamed) {
  for (const Words& launcher : {Words{}, mpirun(2)}) {
    fs::remove_all(output_);
    Process job(launcher + unsaved_job());
    wait_for_step(job, 2);
    const Path tokens = fs::directory_iterator(folder_ / "cache/data")->path();
    fs::resize_file(tokens, 0);
    EXPECT_EQ(job.wait(), 1);
    EXPECT_THAT(job.errors(), HasSubstr(tokens.filename().string() + ": it was cut short"));
    EXPECT_EQ(read_status(output_).state, "failed");
  }
}

TEST_F(Storage, AFileOverTheSizeLimitIsNamedWithTheLimit) {
  Process job(under("-f 50") + one_rank(arguments(output_)));
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.errors(), AllOf(HasSubstr("step-000002.h5: cannot write it"),
                                  HasSubstr("`ulimit -f` limits this process to 50.0 KiB")));
}

TEST_F(Storage, ThePlanKeepsWithinTheLimitOnAddressSpace) {
  std::string config = read_file(model() / "config.json");
  const Path large =
      folder_.write("large/config.json", config.replace(config.find("301"), 3, "8000000"));
  Process job(under("-v 3145728") + one_rank(arguments(output_, large.parent_path())) +
              Words{"--random_init"});
  EXPECT_EQ(job.wait(), 2);
  EXPECT_THAT(job.errors(), ContainsRegex("does not fit in memory.* has [012]\\.[0-9] GiB.*"
                                          "`ulimit -v` limits this process to 3.0 GiB"));
}

}  // namespace
}  // namespace shardtune::test
