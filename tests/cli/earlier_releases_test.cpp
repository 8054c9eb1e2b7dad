// What release 0.1 wrote must work in every later one. Never regenerate these files.

#include <cstdlib>

#include "cli/program.h"
#include "io/checkpoint/checkpoint.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

// A run of six steps: its options, its checkpoint at step 3, and its final adapter.
class Release01 : public Program {
 protected:
  Release01() {
    fs::copy(source_path("tests/fixtures/weights/release-0.1"), path("old"),
             fs::copy_options::recursive);
    const Path snapshots = path("hub/models--example--tiny-llama/snapshots");
    fs::create_directories(snapshots);
    fs::rename(path("old/base"), snapshots / "0123456789abcdef0123456789abcdef01234567");
    fs::rename(path("old/train.jsonl"), path("train.jsonl"));
    ::setenv("HF_HUB_CACHE", path("hub").c_str(), 1);
  }
  ~Release01() override { ::unsetenv("HF_HUB_CACHE"); }
};

TEST_F(Release01, CheckpointOpensAndExports) {
  const Checkpoint checkpoint = read_checkpoint(path("old/step-000003.h5"));
  EXPECT_EQ(checkpoint.step, 3);
  EXPECT_EQ(checkpoint.position, (DataPosition{.epoch = 1, .examples = 2}));
  EXPECT_EQ(checkpoint.options, read_file(path("old/config.yaml")));
  EXPECT_EQ(checkpoint.optimizer.size(), 16);
  succeed("export --checkpoint old/step-000003.h5 --to exported");
  const PeftAdapter exported = read_adapter(path("exported"));
  EXPECT_EQ(distance(exported, checkpoint.adapter), 0);
  EXPECT_EQ(exported.config, adapter("old").config);
  AdapterInfo released = adapter("old").info.value();
  released.step = 3;  // which the release did not record
  EXPECT_EQ(exported.info, released);
}

TEST_F(Release01, RunResumesToTheSameAdapter) {
  write("output/checkpoints/step-000003.h5", read_file(path("old/step-000003.h5")));
  succeed("train old/config.yaml");
  EXPECT_THAT(logged("output", "step", "loss"), ElementsAre(4, 6));
  EXPECT_LT(distance(adapter("output"), adapter("old")), kReordered);
}

TEST_F(Release01, AdapterKnowsItsBaseAndGivesItsLoss) {
  const Result result =
      succeed("eval --adapter_name_or_path old/adapter --validation_file train.jsonl");
  EXPECT_NEAR(result.figure("eval_loss"), 4.0101, 1e-4);
  EXPECT_THAT(result.errors, Not(HasSubstr("was trained on")));
}

TEST_F(Release01, ExportRefusesADamagedFileAndAFolderThatIsNotOurs) {
  write("cut.h5", read_file(path("old/step-000003.h5")).substr(0, 9000));
  EXPECT_THAT(refusal("export --checkpoint cut.h5 --to exported"), HasSubstr("cut short"));
  EXPECT_FALSE(fs::exists(path("exported")));
  write("model/config.json", "{}");
  EXPECT_THAT(refusal("export --checkpoint old/step-000003.h5 --to model"),
              HasSubstr("holds a model"));
  EXPECT_THAT(files_in("model"), ElementsAre("config.json"));
}

}  // namespace
}  // namespace shardtune::test
