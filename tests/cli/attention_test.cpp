// The `attention` key, and `doctor` on a GPU.

#include "cli/program.h"

namespace shardtune::test {
namespace {

using AttentionKey = Program;

TEST_F(AttentionKey, AMethodThatCannotRunIsRefusedBeforeLoading) {
  const std::string plan = "plan run.yaml --device cuda --attention ";
  EXPECT_THAT(refusal("train run.yaml --device cpu --attention own"), HasSubstr("need a GPU"));
  EXPECT_THAT(refusal(plan + "own --dtype fp32"), HasSubstr("it needs dtype bf16 or fp16"));
  EXPECT_THAT(refusal(plan + "cudnn --dtype bf16 --model_name_or_path models/t5"),
              HasSubstr("the model adds a bias to its scores"));
}

TEST_F(AttentionKey, OurKernelNeedsNoMoreMemoryThanCudnn) {
  write_shape("wide", 2, 1024, 64);
  const auto planned = [&](const std::string& method) {
    const Result plan = succeed(
        "plan --device cuda --dtype bf16 --json --model_name_or_path wide --max_length 8192 "
        "--attention " +
        method);
    return plan.json().get<JsonObject>("bytes_per_rank").get<double>("total");
  };
  EXPECT_EQ(planned("auto"), planned("cudnn"));
  EXPECT_LE(planned("own"), planned("cudnn"));
}

TEST_F(AttentionKey, OurTwoKernelsTrainAlikeAndTheLogNamesEach) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  const std::string flags = "--dtype fp16 --max_steps 6 --attention ";
  EXPECT_THAT(train("own", flags + "own").errors, HasSubstr("attention: own tensor-core kernel"));
  EXPECT_THAT(train("tiled", flags + "tiled").errors, HasSubstr("attention: tiled kernel"));
  // Two roundings of fp16.
  EXPECT_LT(distance(logged("own", "loss"), logged("tiled", "loss")), 0x1p-10);
}

TEST_F(AttentionKey, StepsOfFullRowsTrainAsRaggedOnesDo) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  write("train.jsonl", token_rows({128, 128, 128, 90, 128, 128, 100, 128}));
  const std::string flags =
      "--dtype auto --per_device_train_batch_size 2 --num_train_epochs 1 --shuffle false "
      "--gradient_checkpointing true --attention ";
  train("auto", flags + "auto");
  train("split", flags + "auto --sequence_split 2", 2);
  train("tiled", flags + "tiled");
  // Two roundings of bf16.
  for (const char* run : {"auto", "split"}) {
    for (const char* key : {"loss", "grad_norm"})
      EXPECT_LT(distance(logged(run, key), logged("tiled", key)), 0x1p-7) << run << ", " << key;
  }
}

TEST_F(Program, DoctorChecksEveryClassOfKernelOnEveryRank) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  EXPECT_THAT(succeed("doctor --dtype auto", 2).output,
              AllOf(HasSubstr("KiB shared, code for sm_"), HasSubstr("ok NF4 linear with LoRA"),
                    HasSubstr("ok attention by own tensor-core kernel"), Not(HasSubstr("WRONG"))));
}

}  // namespace
}  // namespace shardtune::test
