// What `doctor` finds wrong with a launch and its folders. rules_test.cpp has the GPUs' faults.

#include "faults/fixture.h"

namespace shardtune {
namespace {

using namespace test;
using testing::ContainsRegex;
using testing::HasSubstr;

class Doctor : public Accident {
 protected:
  Words doctor() const {
    return {"env",          "HF_HUB_CACHE=" + (folder_ / "hub").string(),
            program(),      "doctor",
            "--device=cpu", "--output_dir",
            output_};
  }
  static std::string warnings_of(const Words& command) {
    Process job(command);
    EXPECT_EQ(job.wait(), 0) << job.errors();
    return job.errors();
  }
  // Two ranks, of which the second has another variable.
  Words with_odd_rank(const std::string& variable) const {
    return mpirun(1) + doctor() + Words{":", "-np", "1", "env", variable} + doctor();
  }
};

TEST_F(Doctor, MapsRanksAndWarnsWhenGathersCannotHide) {
  Process job(Words{"SHARDTUNE_RANKS_PER_NODE=2"} + mpirun(3) + doctor() +
              Words{"--quantization=none", "--max_length=2", "--per_device_train_batch_size=1"});
  ASSERT_EQ(job.wait(), 0) << job.errors();
  EXPECT_THAT(job.output(),
              ContainsRegex("rank 2 +on .*all ranks +all-gather [0-9.]+ GB/s.*one node"));
  EXPECT_THAT(job.errors(), HasSubstr("gathers will not hide behind compute"));
  EXPECT_EQ(count_occurrences(job.errors(), "warning: "), 1) << job.errors();
  EXPECT_EQ(count_occurrences(job.output(), "is shared"), 3) << job.output();
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Doctor, FindsAnMpirunThatSlurmWouldEndUnsaved) {
  const Words in_slurm{"SLURM_JOB_ID=7"};
  EXPECT_THAT(warnings_of(in_slurm + mpirun(1) + doctor()),
              HasSubstr("mpirun kills it before it can save"));
  EXPECT_THAT(warnings_of(in_slurm + Words{program(), "--shield"} + mpirun(1) + doctor()),
              Not(HasSubstr("warning")));
}

TEST_F(Doctor, FindsALoneProcessInAJobOfManyTasks) {
  EXPECT_THAT(warnings_of(Words{"SLURM_NTASKS=4"} + doctor()),
              HasSubstr("Slurm granted 4 tasks, but this process runs alone"));
}

TEST_F(Doctor, FindsACacheThatRanksDoNotShare) {
  const TemporaryFolder local;
  EXPECT_THAT(warnings_of(with_odd_rank("SHARDTUNE_CACHE=" + local.path().string())),
              ContainsRegex("SHARDTUNE_CACHE is another folder for rank 1 on"));
}

TEST_F(Doctor, FindsLocksThatDoNotReachAnotherRank) {
  const Path library = program().replace_filename("liblocal_locks.so");
  EXPECT_THAT(warnings_of(with_odd_rank("LD_PRELOAD=" + library.string())),
              HasSubstr("HF_HUB_CACHE: rank 0's locks do not reach rank 1"));
}

}  // namespace
}  // namespace shardtune
