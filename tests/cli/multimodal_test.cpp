// Folders that hold a vision tower beside the text model.

#include "cli/program.h"
#include "core/text.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

class Multimodal : public Program {
 protected:
  void SetUp() override {
    Program::SetUp();
    write("train.jsonl", R"({"input_ids": [1, 5, 9, 2], "labels": [1, 5, 9, 2], "images": []})");
  }
};

TEST_F(Multimodal, AMergedFolderHasTheTensorsOfTheBaseAndChangesOnlyItsTextModel) {
  for (const std::string model : {"gemma3", "mistral3", "idefics3"}) {
    train(model, "--model_name_or_path models/" + model);
    succeed(fmt::format("merge --adapter_name_or_path {0}/adapter --to {0}/merged", model));
    const auto base = read_tensors(path("models/" + model + "/model.safetensors"));
    const auto merged = read_tensors(path(model + "/merged/model.safetensors"));
    EXPECT_EQ(merged.size(), base.size()) << model;
    for (const NamedTensor& tensor : base) {
      const NamedTensor* twin = find_tensor(merged, tensor.name);
      ASSERT_NE(twin, nullptr) << tensor.name;
      const bool is_adapted =
          tensor.name.ends_with("_proj.weight") &&
          (contains(tensor.name, "language_") || contains(tensor.name, "text_"));
      EXPECT_EQ(twin->floats() != tensor.floats(), is_adapted) << tensor.name;
    }
  }
}

TEST_F(Multimodal, AQuantizedTowerIsNotMergedAsIfItWereFloats) {
  std::filesystem::copy(path("models/gemma3"), path("base"));
  std::vector<NamedTensor> tensors = read_tensors(path("base/model.safetensors"));
  const int32_t word = 7;
  tensors.push_back(NamedTensor::of("vision_tower.fc.qweight", DType::I32, {1}, &word));
  write_safetensors(path("base/model.safetensors"), tensors);
  EXPECT_THAT(refusal("merge --model_name_or_path base --adapter_name_or_path models/cases/gemma3 "
                      "--to merged"),
              HasSubstr("vision_tower.fc.qweight is quantized"));
}

TEST_F(Multimodal, ARowWithAnImageIsRefused) {
  write("train.jsonl", R"({"input_ids": [1, 5, 2], "labels": [1, 5, 2], "images": ["cat.png"]})");
  EXPECT_THAT(refusal("train --model_name_or_path models/gemma3 --train_file train.jsonl"),
              HasSubstr("would not see the row's `images`"));
}

TEST_F(Multimodal, AnAdapterOnTheOtherTowersTooScoresTheSameWithAWarning) {
  PeftAdapter adapter = read_adapter(path("models/cases/gemma3"));
  const std::string module = "model.vision_tower.encoder.layers.0.self_attn.q_proj";
  const std::vector values(32, 1.0F);
  adapter.tensors.push_back(NamedTensor::of_floats(module + ".lora_A.weight", {4, 8}, values));
  adapter.tensors.push_back(NamedTensor::of_floats(module + ".lora_B.weight", {8, 4}, values));
  write_adapter(path("wide"), adapter);
  const std::string command =
      "eval --model_name_or_path models/gemma3 --validation_file train.jsonl "
      "--adapter_name_or_path ";
  const Result wide = succeed(command + "wide");
  EXPECT_THAT(wide.errors, HasSubstr("2 of the tensors"));
  EXPECT_EQ(wide.figure("eval_loss"), succeed(command + "models/cases/gemma3").figure("eval_loss"));
}

}  // namespace
}  // namespace shardtune::test
