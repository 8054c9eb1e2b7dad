#include "io/peft/adapter.h"

#include <cmath>

#include "core/json.h"
#include "io/weights/safetensors.h"
#include "support/files.h"
#include "support/stored_formats.h"

namespace shardtune::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

PeftAdapter small_adapter() {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  return {.config = {.rank = 2, .target_modules = {.names = {"q"}}},
          .tensors = {NamedTensor::of_floats("m.q.lora_A.weight", {2, 3}, values),
                      NamedTensor::of_floats("m.q.lora_B.weight", {3, 2}, values)}};
}

// scripts/reference/torch_files.py asked PEFT.
TEST(LoraConfig, PicksModulesRanksAndScalesAsPeftDoes) {
  const auto answers = JsonObject::read(source_path("tests/fixtures/weights/peft_targets.json"));
  for (const JsonObject& expected : answers.get<std::vector<JsonObject>>("cases")) {
    const LoraConfig config = parse_lora_config(expected.get<std::string>("config"), "");
    SCOPED_TRACE(to_json_text(config));
    std::vector<std::string> adapted;
    std::vector<int64_t> ranks;
    std::vector<double> alphas;
    for (const std::string& module : answers.get<std::vector<std::string>>("modules")) {
      if (!config.targets(module)) continue;
      adapted.push_back(module);
      ranks.push_back(config.rank_of(module));
      alphas.push_back(config.scale_of(module) * static_cast<double>(ranks.back()));
    }
    EXPECT_EQ(adapted, expected.get<std::vector<std::string>>("adapted"));
    EXPECT_EQ(ranks, expected.get<std::vector<int64_t>>("ranks"));
    EXPECT_EQ(alphas, expected.get<std::vector<double>>("alphas"));
    EXPECT_EQ(parse_lora_config(to_json_text(config), ""), config);
  }
}

TEST(LoraConfig, KeepsTheOrderOfPatternsAndScalesByTheRootWithRsLora) {
  const LoraConfig config = parse_lora_config(
      R"({"lora_alpha": 6, "use_rslora": true, "rank_pattern": {"q": 4, "a.q": 9}})", "");
  EXPECT_EQ(config.scale_of("a.q"), 3);
  EXPECT_EQ(parse_lora_config(to_json_text(config), "").rank_of("a.q"), 4);
}

TEST(LoraConfig, SettingsThatChangeTheMathsAreRefusedByName) {
  for (const std::string setting :
       {R"("peft_type": "IA3")", R"("use_qalora": true)", R"("bias": "all")",
        R"("lora_bias": true)", R"("init_lora_weights": "pissa")", R"("layer_replication": [[0]])",
        R"("trainable_token_indices": [1, 1])", R"("alora_invocation_tokens": [1])",
        R"("use_a_later_variant": true)", R"("r": 0)"}) {
    EXPECT_THAT(refusal_of([&] { parse_lora_config("{" + setting + "}", ""); }),
                HasSubstr(setting.substr(0, setting.find(':'))));
  }
  const LoraConfig malformed{.target_modules = {.pattern = "(q"}};
  EXPECT_THAT(refusal_of([&] { malformed.targets("q"); }), HasSubstr("\"(q\""));
}

TEST(AdapterFolder, FromPeftIsRead) {
  const PeftAdapter adapter = read_adapter(stored_format_path("start"));
  EXPECT_EQ(adapter.config.task_type, "CAUSAL_LM");
  EXPECT_EQ(adapter.tensors.size(), 2 * 7 * 2);
  EXPECT_EQ(find_tensor(adapter.tensors, "model.layers.1.mlp.up_proj.lora_B.weight")->shape,
            (std::vector<int64_t>{128, 2}));
  EXPECT_FALSE(adapter.info);
}

TEST(AdapterFolder, WithOlderNamesAndPeftsSecondCopyOfAHeadIsReadInTodaysNames) {
  const auto tensor = [](const char* name) {
    return NamedTensor::of_floats(name, {1, 1}, std::vector{1.0F});
  };
  const TemporaryFolder folder;
  write_adapter(folder.path(),
                {.config = {.rank = 1, .target_modules = {.names = {"language_model.model.q"}}},
                 .tensors = {tensor("language_model.model.q.lora_A.weight"),
                             tensor("language_model.model.q.lora_B.weight"),
                             tensor("language_model.lm_head.weight"),
                             tensor("language_model.lm_head.modules_to_save.weight")}});
  const PeftAdapter adapter = read_adapter(folder.path());
  EXPECT_TRUE(adapter.config.targets("model.language_model.q"));
  EXPECT_THAT(adapter.tensors,
              testing::UnorderedElementsAre(tensor("model.language_model.q.lora_A.weight"),
                                            tensor("model.language_model.q.lora_B.weight"),
                                            tensor("lm_head.weight")));
}

TEST(AdapterFolder, ReadsBackAsWrittenAndLeavesNothingOfTheOneBefore) {
  PeftAdapter adapter = small_adapter();
  adapter.info = {.model_name_or_path = "org/model",
                  .task = "sequence_classification",
                  .quantization = "nf4",
                  .double_quant = true,
                  .num_labels = 2,
                  .class_names = {"négatif", "\"pos\""},
                  .base_fingerprint = 0xfedcba9876543210,
                  .step = 7,
                  .options = {{"max_length", "64"}}};
  adapter.files = {{"chat_template.jinja", "{{ messages }}"}, {"tokenizer.json", "{}"}};
  const TemporaryFolder folder;
  write_adapter(folder / "adapter", adapter);
  EXPECT_EQ(read_adapter(folder / "adapter"), adapter);
  write_adapter(folder / "adapter", small_adapter());
  EXPECT_EQ(read_adapter(folder / "adapter"), small_adapter());
}

TEST(AdapterFolder, WithTheOlderBinFileIsRead) {
  const TemporaryFolder folder;
  folder.write("adapter_config.json", R"({"r": 2})");
  std::filesystem::copy(source_path("tests/fixtures/weights/torch/adapter_model.bin"),
                        folder.path());
  EXPECT_EQ(read_adapter(folder.path()).tensors, small_adapter().tensors);
}

TEST(AdapterFolder, ThatContradictsItselfOrDivergedIsRefused) {
  const TemporaryFolder folder;
  const auto refusal = [&] { return refusal_of([&] { read_adapter(folder.path()); }); };
  PeftAdapter adapter = small_adapter();
  adapter.config.rank = 3;
  write_adapter(folder.path(), adapter);
  EXPECT_THAT(refusal(), HasSubstr("[2, 3], but adapter_config.json gives it rank 3"));
  adapter.tensors.pop_back();
  write_adapter(folder.path(), adapter);
  EXPECT_THAT(refusal(), HasSubstr("no m.q.lora_B.weight"));

  adapter.tensors = {NamedTensor::of_floats("base_model.model.w", {1}, std::vector{NAN})};
  EXPECT_THROW(write_adapter(folder.path(), adapter), std::runtime_error);
  write_safetensors(folder / "adapter_model.safetensors", adapter.tensors);
  EXPECT_THAT(refusal(), HasSubstr("NaN"));
}

TEST(AdapterFolder, KeepsModulesThatOlderPeftMatchedWithoutADot) {
  PeftAdapter adapter = small_adapter();
  adapter.config.modules_to_save = {"norm"};
  adapter.tensors.push_back(NamedTensor::of_floats("m.layernorm.weight", {1}, std::vector{1.0F}));
  const TemporaryFolder folder;
  write_adapter(folder.path(), adapter);
  EXPECT_THAT(read_adapter(folder.path()).config.modules_to_save, Contains("m.layernorm"));
}

}  // namespace
}  // namespace shardtune::test
