// Training on folders that are already quantized, against PEFT on their unpacked weights.

#include "support/stored_formats.h"

#include "cli/program.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

Figures figures_of(const std::vector<NamedTensor>& tensors, std::string_view name) {
  const std::vector<float> values = find_tensor(tensors, name)->floats();
  return {values.begin(), values.end()};
}

class StoredFormats : public Program, public testing::WithParamInterface<const char*> {
 protected:
  StoredFormats() {
    std::filesystem::create_directory_symlink(stored_format_path(""), path("formats"));
  }

  // One step of plain SGD at rate 1 subtracts the gradient.
  void expect_gradients_of_peft(const std::string& flags, int ranks, double loss_tolerance,
                                double gradient_tolerance) const {
    train("run",
          base +
              " --train_file formats/train.jsonl --lora_r 2 --optim sgd --learning_rate 1 "
              "--max_grad_norm 0 --max_steps 1 --global_batch_size 3 " +
              flags,
          ranks);
    EXPECT_LT(distance(logged("run", "loss"), figures_of(expected, "loss")), loss_tolerance);
    const PeftAdapter end = adapter("run");
    for (const NamedTensor& tensor : start.tensors) {
      Figures gradient = figures_of(start.tensors, tensor.name);
      const Figures after = figures_of(end.tensors, tensor.name);
      for (size_t i = 0; i < after.size(); ++i) gradient[i] -= after[i];
      EXPECT_LT(distance(gradient, figures_of(expected, tensor.name)), gradient_tolerance)
          << tensor.name;
    }
  }

  const std::string base = fmt::format(
      "--model_name_or_path formats/{} --adapter_name_or_path formats/start", GetParam());
  const PeftAdapter start = read_adapter(stored_format_path("start"));
  const std::vector<NamedTensor> expected =
      read_tensors(stored_format_path(GetParam()) / "expected.safetensors");
};
INSTANTIATE_TEST_SUITE_P(, StoredFormats, testing::ValuesIn(kStoredFormats),
                         [](const auto& info) { return info.param; });

TEST_P(StoredFormats, GiveTheLossAndEveryGradientOfPeft) {
  expect_gradients_of_peft("--gradient_checkpointing false", 1, 1e-5, kReordered);
}

TEST_P(StoredFormats, GiveThemOnTwoShardedRanksWithRecompute) {
  expect_gradients_of_peft("--sharding full --gradient_checkpointing true", 2, 1e-5, kReordered);
}

// Each of some twenty roundings on the way is up to 2^-11. A misread weight is off by about 1.
TEST_P(StoredFormats, GiveThemInFp16ToItsPrecision) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  expect_gradients_of_peft("--dtype fp16", 1, 2e-3, 2e-2);
}

TEST_P(StoredFormats, MergeIntoTheUnpackedWeightsPlusTheScaledUpdate) {
  succeed("merge --to merged " + base);
  const std::string module = "model.layers.0.mlp.down_proj";
  const Figures a = figures_of(start.tensors, module + ".lora_A.weight");
  const Figures b = figures_of(start.tensors, module + ".lora_B.weight");
  Figures weight = figures_of(expected, "unpacked");
  for (size_t i = 0; i < weight.size(); ++i) {
    const size_t row = i / 128;
    const size_t col = i % 128;
    weight[i] += 8.0 / 2 * (b[2 * row] * a[col] + b[2 * row + 1] * a[128 + col]);
  }
  const std::vector<NamedTensor> merged = read_tensors(path("merged/model.safetensors"));
  EXPECT_LT(distance(figures_of(merged, module + ".weight"), weight), 1e-6);
  EXPECT_EQ(merged.size(), 2 * 9 + 3) << "a quantizer's tensors were left behind";

  const Result result = succeed(
      "eval --model_name_or_path merged --quantization none --validation_file formats/train.jsonl");
  EXPECT_LT(distance({result.figure("eval_loss")}, figures_of(expected, "loss")), 1e-5);
}

}  // namespace
}  // namespace shardtune::test
