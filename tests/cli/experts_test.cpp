// Mixtures of experts: what gets an adapter, the balance loss, and how they are stored.

#include <algorithm>

#include "cli/program.h"
#include "core/random.h"
#include "core/text.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"
#include "quant/dense.h"
#include "support/stored_formats.h"

namespace shardtune::test {
namespace {

class Experts : public Program {
 protected:
  // The modules of the first layer that have an adapter after one step.
  Words adapted(const std::string& model, const std::string& flags) const {
    train("run", fmt::format("--model_name_or_path models/{} --max_steps 1 "
                             "--resume_from_checkpoint none --overwrite_output_dir {}",
                             model, flags));
    constexpr std::string_view kLayer = "model.layers.0.";
    Words modules;
    for (const NamedTensor& tensor : adapter("run").tensors) {
      if (tensor.name.starts_with(kLayer) && tensor.name.ends_with(".lora_A.weight"))
        modules.push_back(
            tensor.name.substr(kLayer.size(), tensor.name.rfind(".lora_A") - kLayer.size()));
    }
    std::ranges::sort(modules);
    return modules;
  }

  // A copy of a model as "changed", with these members in its config.
  void change(const std::string& model, const Json& members) const {
    std::filesystem::remove_all(path("changed"));
    std::filesystem::copy(path("models/" + model), path("changed"));
    Json config = JsonObject::read(path("changed/config.json")).json();
    for (const auto& [key, value] : members.members()) config.set(key, value);
    write_json(path("changed/config.json"), config);
  }

  double loss_of(const std::string& flags, const std::string& rows = "validation.jsonl") const {
    return succeed(fmt::format("eval --validation_file {} {}", rows, flags)).figure("eval_loss");
  }
};

TEST_F(Experts, AllLinearTakesThemInAtThePlainRankAndLeavesTheRouterOut) {
  EXPECT_THAT(adapted("mixtral", "--lora_dropout 0.1"),
              ElementsAre("mlp.experts", "mlp.experts.base_layer", "self_attn.k_proj",
                          "self_attn.o_proj", "self_attn.q_proj", "self_attn.v_proj"));
  const PeftAdapter saved = adapter("run");
  EXPECT_THAT(
      find_tensor(saved.tensors, "model.layers.0.mlp.experts.base_layer.lora_B.weight")->shape,
      ElementsAre(32, 8 * 4));
  EXPECT_THAT(saved.config.target_parameters,
              testing::Contains("model.layers.1.mlp.experts.down_proj"));
  EXPECT_EQ(saved.config.dropout, 0) << "PEFT refuses any other";
  EXPECT_THAT(read_file(path("run/adapter/README.md")),
              HasSubstr("leaves the experts unquantized"));
}

TEST_F(Experts, AreReachedByTheNamesOfTheirMatricesInEveryFamily) {
  EXPECT_THAT(adapted("mixtral", "--lora_target_modules w2,gate"),
              ElementsAre("mlp.experts", "mlp.gate"));
  EXPECT_THAT(adapted("gpt_oss", "--lora_target_modules gate_proj,up_proj"),
              ElementsAre("mlp.experts"));
  EXPECT_THAT(adapter("run").config.target_parameters,
              testing::Each(testing::EndsWith("gate_up_proj")));
  EXPECT_THAT(adapted("granitemoe", "--lora_target_modules q_proj"),
              ElementsAre("self_attn.q_proj"));
}

TEST_F(Experts, TargetParametersAloneSayWhichGetAnAdapter) {
  EXPECT_THAT(adapted("gpt_oss", "--lora_target_parameters 1.mlp.experts.down_proj"),
              testing::Each(testing::StartsWith("self_attn")));
  EXPECT_THAT(adapter("run").config.target_parameters,
              ElementsAre("model.layers.1.mlp.experts.down_proj"));
  EXPECT_THAT(refusal("train run.yaml --model_name_or_path models/gpt_oss --output_dir other "
                      "--lora_target_parameters experts.w2"),
              AllOf(HasSubstr("lora_target_parameters"), HasSubstr("experts.down_proj")));
}

// Even a share that drops nothing takes another way through the backward pass.
TEST_F(Experts, ALittleDropoutChangesLittleAndMuchChangesMuch) {
  const std::string flags =
      "--model_name_or_path models/mixtral --lora_target_modules w1,w2,w3 --max_steps 3 "
      "--lora_dropout ";
  train("without", flags + "0");
  train("little", flags + "0.000001");
  train("much", flags + "0.5");
  EXPECT_LT(distance(logged("little", "grad_norm"), logged("without", "grad_norm")), kReordered);
  EXPECT_GT(distance(adapter("much"), adapter("without")), 0.1);
}

TEST_F(Experts, TheBalanceLossIsPartOfTrainingAloneAndNeedsRouters) {
  const std::string flags =
      "--model_name_or_path models/qwen3_moe --max_steps 1 --validation_file validation.jsonl "
      "--eval_on_start ";
  train("plain", flags);
  train("balanced", flags + "--router_aux_loss_coef 0.5");
  // Even routes would give the number of choices, 4, and a single set of experts all 8.
  const double balance = (logged("balanced", "loss")[0] - logged("plain", "loss")[0]) / 0.5;
  EXPECT_THAT(balance, AllOf(testing::Gt(4), testing::Lt(6)));
  EXPECT_LE(distance({logged("balanced", "eval_loss")[0]}, {logged("plain", "eval_loss")[0]}),
            exactly());
  EXPECT_THAT(refusal("train run.yaml --output_dir dense --router_aux_loss_coef 0.1"),
              HasSubstr("no experts to balance"));
}

TEST_F(Experts, AnAdapterOnEachExpertsOwnLinearsComputesWhatItDidBeforeTheyWereFused) {
  constexpr int64_t kRank = 2;
  PeftAdapter old{.config = {.task_type = "CAUSAL_LM",
                             .rank = kRank,
                             .alpha = 6,
                             .target_modules = {{"w1", "w2", "w3", "gate"}}}};
  std::vector<NamedTensor> tensors = read_tensors(path("models/mixtral/model.safetensors"));
  for (NamedTensor& tensor : tensors) {
    if (!contains(tensor.name, "block_sparse_moe")) continue;
    const auto factor = [&](char which, const std::vector<int64_t>& shape) {
      std::vector<float> values(element_count(shape));
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = 0.1F * random_normal(old.tensors.size(), i);
      const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
      old.tensors.push_back(
          NamedTensor::of_floats(fmt::format("{}.lora_{}.weight", module, which), shape, values));
      return values;
    };
    std::vector<float> merged = tensor.floats();
    add_low_rank(merged, factor('B', {tensor.shape[0], kRank}),
                 factor('A', {kRank, tensor.shape[1]}), kRank, 3);
    tensor = NamedTensor::of_floats(tensor.name, tensor.shape, merged);
  }
  write_adapter(path("old"), old);
  write("by_hand/config.json", read_file(path("models/mixtral/config.json")));
  write_safetensors(path("by_hand/model.safetensors"), tensors);
  const std::string base = "--quantization none --model_name_or_path ";
  const double expected = loss_of(base + "by_hand");
  EXPECT_NEAR(loss_of(base + "models/mixtral --adapter_name_or_path old"), expected, 1e-5);
  EXPECT_GT(std::abs(loss_of(base + "models/mixtral") - expected), 1e-3);

  std::erase_if(old.tensors,
                [](const NamedTensor& tensor) { return contains(tensor.name, ".3.w1."); });
  write_adapter(path("old"), old);
  EXPECT_THAT(refusal("eval --validation_file validation.jsonl --adapter_name_or_path old " + base +
                      "models/mixtral"),
              HasSubstr("all experts need the same adapters"));
}

TEST_F(Experts, ASquareAdapterThatAnOlderPeftMayHaveTransposedIsRefused) {
  adapted("gpt_oss", "--lora_target_modules down_proj");
  Json config = JsonObject::read(path("run/adapter/adapter_config.json")).json();
  config.set("peft_version", "0.19.0");
  write("run/adapter/adapter_config.json", config.dump());
  EXPECT_THAT(refusal("eval --validation_file validation.jsonl --adapter_name_or_path run/adapter"),
              HasSubstr("transposed"));
}

TEST_F(Experts, AConfigThatAsksForTheBalanceLossIsAnswered) {
  change("mixtral", {{"output_router_logits", true}, {"router_aux_loss_coef", 0.5}});
  const std::string plan = "plan --model_name_or_path changed --device cpu";
  EXPECT_THAT(succeed(plan).errors, HasSubstr("router_aux_loss_coef to 0.5"));
  EXPECT_THAT(succeed(plan + " --router_aux_loss_coef 0").errors, Not(HasSubstr("balancing")));
}

TEST_F(Experts, ThatBitsandbytesLeftDenseAreSaidToBe) {
  const Json quantization = {{"quant_method", "bitsandbytes"}, {"load_in_4bit", true}};
  const auto plan = [&](const char* version) {
    change("qwen3_moe", {{"quantization_config", quantization}, {"transformers_version", version}});
    return succeed("plan --model_name_or_path changed --device cpu --json");
  };
  const Result fused = plan("5.2.0");
  const Result apart = plan("4.57.1");
  EXPECT_THAT(fused.errors, HasSubstr("are not quantized"));
  EXPECT_THAT(apart.errors, Not(HasSubstr("are not quantized")));
  const auto bytes = [](const Result& result) {
    return result.json().get<JsonObject>("bytes_per_rank").get<int64_t>("base_weights");
  };
  EXPECT_GT(bytes(fused), bytes(apart));
}

class StoredExperts : public Experts, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, StoredExperts, testing::Values("fp8", "mxfp4"),
                         [](const auto& info) { return info.param; });

TEST_P(StoredExperts, GiveTheLossOfTransformersAndTrainShardedAndMerge) {
  const Path folder = source_path("tests/fixtures/weights/experts") / GetParam();
  const std::string base = "--model_name_or_path " + folder.string();
  EXPECT_NEAR(loss_of(base, stored_format_path("train.jsonl")),
              JsonObject::read(folder / "expected.json").get<double>("loss"), 1e-5);

  train("run", base + " --sharding full --max_steps 3", 2);
  succeed("merge --adapter_name_or_path run/adapter --to merged");
  const double tuned = loss_of("--adapter_name_or_path run/adapter");
  EXPECT_LT(tuned, loss_of(base) - 0.01);
  EXPECT_NEAR(loss_of("--model_name_or_path merged"), tuned, 1e-5);
}

}  // namespace
}  // namespace shardtune::test
