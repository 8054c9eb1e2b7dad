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

TEST_F(Multimodal, AnAdapterThatWasMadeOnTheTextModelAloneIsUsedWhole) {
  const std::string flags =
      "eval --model_name_or_path models/qwen3_5 --validation_file validation.jsonl "
      "--adapter_name_or_path ";
  PeftAdapter alone = read_adapter(path("models/cases/qwen3_5"));
  alone.config.alpha_pattern = {{"layers.1.mlp.gate_proj", 64}};
  write_adapter(path("whole"), alone);
  alone.config.target_modules = {.pattern = R"(model\.layers\..*proj.*)"};
  alone.config.alpha_pattern = {{"model.layers.1.mlp.gate_proj", 64}};
  constexpr std::string_view kPart = ".language_model";
  for (NamedTensor& tensor : alone.tensors)
    tensor.name.erase(tensor.name.find(kPart), kPart.size());
  write_adapter(path("alone"), alone);
  EXPECT_NEAR(succeed(flags + "alone").figure("eval_loss"),
              succeed(flags + "whole").figure("eval_loss"), 1e-6);

  write("pairs.jsonl", R"({"prompt_ids": [1, 5], "chosen_ids": [9, 2], "rejected_ids": [7, 2]})");
  train("dpo",
        "--model_name_or_path models/qwen3_5 --adapter_name_or_path alone --objective dpo "
        "--train_file pairs.jsonl --validation_file pairs.jsonl");
  EXPECT_LT(succeed("eval --adapter_name_or_path dpo/adapter --validation_file pairs.jsonl")
                .figure("eval_loss"),
            std::log(2));

  alone.config.alpha_pattern = {{"(model).layers.1.mlp.gate_proj", 64}};
  write_adapter(path("alone"), alone);
  EXPECT_THAT(refusal(flags + "alone"), HasSubstr("alpha_pattern"));
}

TEST_F(Multimodal, ATextModelThatWasSavedOutOfOneKeepsItsTensorsNames) {
  std::vector<NamedTensor> tensors = read_tensors(path("models/qwen3_5/model.safetensors"));
  std::erase_if(tensors, [](const NamedTensor& tensor) { return contains(tensor.name, "visual"); });
  write("text/config.json",
        JsonObject::read(path("models/qwen3_5/config.json")).get<Json>("text_config").dump());
  write_safetensors(path("text/model.safetensors"), tensors);
  const std::string eval = "eval --validation_file validation.jsonl --model_name_or_path ";
  EXPECT_NEAR(succeed(eval + "text").figure("eval_loss"),
              succeed(eval + "models/qwen3_5").figure("eval_loss"), 1e-6);
  train("run", "--model_name_or_path text");
  succeed("merge --adapter_name_or_path run/adapter --to merged");
  EXPECT_EQ(read_tensors(path("merged/model.safetensors")).size(), tensors.size());
}

TEST_F(Multimodal, ATowersInfiniteBoundsAreMergedAsTheyAre) {
  std::filesystem::copy(path("models/gemma3"), path("base"));
  std::vector<NamedTensor> tensors = read_tensors(path("base/model.safetensors"));
  const std::vector bound = {std::numeric_limits<float>::infinity()};
  tensors.push_back(NamedTensor::of_floats("vision_tower.fc.input_max", {1}, bound));
  write_safetensors(path("base/model.safetensors"), tensors);
  succeed(
      "merge --model_name_or_path base --adapter_name_or_path models/cases/gemma3 --to merged "
      "--dtype fp16");
  const auto merged = read_tensors(path("merged/model.safetensors"));
  EXPECT_EQ(find_tensor(merged, "vision_tower.fc.input_max")->floats(), bound);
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

TEST_F(Multimodal, SettingsOfQuantizationInItsTextConfigAreReadAndNotMerged) {
  std::filesystem::copy(path("models/gemma3"), path("base"));
  const auto original = JsonObject::read(path("base/config.json"));
  Json config = original.json();
  Json text = original.get<Json>("text_config");
  text.set("quantization_config", {{"quant_method", "gptq"}, {"bits", 4}});
  config.set("text_config", text);
  write_json(path("base/config.json"), config);
  const Result merge = succeed(
      "merge --model_name_or_path base --adapter_name_or_path models/cases/gemma3 --to merged");
  EXPECT_THAT(merge.errors, HasSubstr("GPTQ, 4 bits"));
  EXPECT_THAT(read_file(path("merged/config.json")), Not(HasSubstr("quantization_config")));
}

TEST_F(Multimodal, ARowWithAnImageIsRefused) {
  std::filesystem::copy(path("models/llama"), path("base"));
  write_json(path("base/config.json"),
             {{"model_type", "idefics3"},
              {"text_config", JsonObject::read(path("models/llama/config.json")).json()}});
  for (const auto& [row, key] : std::map<std::string, std::string>{
           {R"("input_ids": [1, 5, 2], "images": ["cat.png"])", "images"},
           {R"("input_ids": [1, 5, 2], "image_1": {"path": "cat"})", "image_1"},
           {R"("input_ids": [1, 5, 2], "file_name": "cat.JPG")", "file_name"},
           {R"("messages": [{"role": "user", "content": "What?", "images": ["cat.png"]},
                            {"role": "assistant", "content": "A cat."}])",
            "images"}}) {
    write("rows.json", "[{" + row + "}]");
    EXPECT_THAT(refusal("preview --model_name_or_path base --train_file rows.json"),
                HasSubstr("would not see the row's `" + key + "`"));
  }
}

TEST_F(Multimodal, ARewardModelThatTransformersLacksIsTrainedAndMergedWithAWarning) {
  write("pairs.jsonl", R"({"prompt_ids": [1, 5], "chosen_ids": [9, 2], "rejected_ids": [7, 2]})");
  const std::string eval = "eval --objective reward --validation_file pairs.jsonl ";
  for (const std::string model : {"mistral3", "gemma4"}) {
    train(model,
          "--objective reward --train_file pairs.jsonl --validation_file pairs.jsonl "
          "--quantization none --learning_rate 1e-3 --model_name_or_path models/" +
              model);
    EXPECT_THAT(read_file(path(model + "/adapter/README.md")), Not(HasSubstr("import peft")));
    EXPECT_THAT(
        succeed(fmt::format("merge --adapter_name_or_path {0} --to {0}/merged --dtype fp32", model))
            .errors,
        HasSubstr("transformers has no classifier for " + model));
    const double loss =
        succeed(fmt::format("{}--adapter_name_or_path {}", eval, model)).figure("eval_loss");
    EXPECT_LT(loss, std::log(2));
    EXPECT_NEAR(
        succeed(fmt::format("{}--model_name_or_path {}/merged", eval, model)).figure("eval_loss"),
        loss, 1e-4);
  }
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
