// The example jobs and the model shapes in configs/, as `plan` sees them.

#include "cli/program.h"
#include "core/math.h"

namespace shardtune::test {
namespace {

class Shapes : public Program {
 protected:
  Shapes() { std::filesystem::create_directory_symlink(source_path("configs"), path("configs")); }

  double planned_bytes(const std::string& shape, const std::string& flags) const {
    const Result result = succeed(fmt::format(
        "plan {} --json --device cuda --dtype bf16 --model_name_or_path configs/shapes/{}", flags,
        shape));
    return result.json().get<JsonObject>("bytes_per_rank").get<double>("total");
  }
};

TEST_F(Shapes, EveryExampleJobIsPlannedAtItsModelsShape) {
  const std::multimap<std::string, std::string> shapes = {{"bert-entities", "bert-base"},
                                                          {"bert-reviews", "bert-base"},
                                                          {"esm2-sequence", "esm2-8m"},
                                                          {"esm2-token", "esm2-8m"},
                                                          {"esm2-masked", "esm2-8m"},
                                                          {"flan-t5-summaries", "flan-t5-large"},
                                                          {"gemma-3-4b", "gemma-3-4b"},
                                                          {"qwen3-30b-a3b", "qwen3-30b-a3b"},
                                                          {"gpt-oss-20b", "gpt-oss-20b"},
                                                          {"qwen3.5-9b", "qwen3.5-9b"},
                                                          {"gemma-4-e4b", "gemma-4-e4b"},
                                                          {"llama-70b", "llama-2-70b"},
                                                          {"modernbert-reviews", "modernbert-base"},
                                                          {"phi-4", "phi-4"},
                                                          {"mistral-7b", "mistral-7b"},
                                                          {"mistral-7b-reviews", "mistral-7b"},
                                                          {"open-llama-3b", "open-llama-3b"},
                                                          {"open-llama-3b", "gpt-neo-1.3b"},
                                                          {"open-llama-3b", "gpt2-xl"},
                                                          {"opt-text", "opt-6.7b"},
                                                          {"tinyllama-gptq", "tinyllama-gptq"},
                                                          {"whisper-speech", "whisper-large"},
                                                          {"dpo", "mistral-7b"},
                                                          {"orpo", "mistral-7b"},
                                                          {"simpo", "mistral-7b"},
                                                          {"kto", "mistral-7b"},
                                                          {"reward", "mistral-7b"}};
  for (const auto& [job, shape] : shapes) {
    EXPECT_GT(planned_bytes(shape, fmt::format("configs/{}.yaml", job)), 0) << job;
  }
}

TEST_F(Shapes, MixturesOfExpertsFitTheCardsThatPeopleOwn) {
  const std::string attention =
      "--max_length 2048 --per_device_train_batch_size 1 --lora_target_modules "
      "q_proj,k_proj,v_proj,o_proj";
  EXPECT_LT(planned_bytes("qwen3-30b-a3b", attention + " --memory_limit 20GiB"), 20 * kGiB);
  EXPECT_LT(planned_bytes("qwen3-30b-a3b", "configs/qwen3-30b-a3b.yaml --memory_limit 24GiB"),
            24 * kGiB);
  EXPECT_LT(planned_bytes("gpt-oss-20b", attention + " --memory_limit 14GiB"), 14 * kGiB);
}

TEST_F(Shapes, TheLargestMixturesFitTheNodesThatTheirJobsName) {
  struct Row {
    const char* job;
    int ranks;
    const char* gpu;
    bool adapts_experts;
  };
  for (const Row& row : {Row{"qwen3-235b-a22b", 4, "l40s", false},
                         {"qwen3-235b-a22b", 8, "l4", false},
                         {"qwen3-235b-a22b", 8, "l40s", true},
                         {"gpt-oss-120b", 4, "rtx4090", false},
                         {"gpt-oss-120b", 2, "l40s", false},
                         {"gpt-oss-120b", 1, "h100", false},
                         {"gpt-oss-120b", 4, "l40s", true}}) {
    const std::string line = fmt::format(
        "plan configs/{0}.yaml --json --device cuda --dtype bf16 --model_name_or_path "
        "configs/shapes/{0} "
        "--world_size {1} --gpu {2} {3}",
        row.job, row.ranks, row.gpu, row.adapts_experts ? "--lora_target_modules all-linear" : "");
    SCOPED_TRACE(line);
    const JsonObject plan = succeed(line).json();
    EXPECT_TRUE(plan.get<bool>("fits"));
    EXPECT_GE(plan.get<int64_t>("micro_batch_tokens"), 4096);
    EXPECT_EQ(plan.get<bool>("optimizer_is_split"), row.adapts_experts);
    EXPECT_LT(plan.get<JsonObject>("host_bytes_per_node").get<int64_t>("total"),
              (row.adapts_experts ? 128 : 64) * kGiB);
    if (row.ranks == 1) continue;
    // All but a few blocks are gathered twice, and nearly all of a block is experts.
    const auto time = plan.get<JsonObject>("estimated_micro_batch");
    const double base =
        row.ranks * plan.get<JsonObject>("bytes_per_rank").get<double>("base_weights");
    EXPECT_NEAR(time.get<double>("expert_bytes") / base, 1.8, 0.2);
    EXPECT_GT(time.get<double>("waiting_seconds"), 0);
  }
}

// `held_gb` is our own figure, so that no change raises it unnoticed; lower it when one lowers it.
// `peft_gb` is PEFT's peak of allocated memory, from docs/quantization.md.
TEST_F(Shapes, PlannedPeaksStayAtTheirFiguresAndBelowPefts) {
  struct Row {
    const char* shape;
    const char* flags;
    double held_gb;
    double peft_gb;
  };
  for (const Row& row : std::initializer_list<Row>{
           {"whisper-large", "--quantization int8 --per_device_train_batch_size 8", 3.42, 19.06},
           {"whisper-large", "--quantization nf4 --per_device_train_batch_size 8", 2.71, 4.02},
           {"opt-6.7b", "--quantization int8", 8.15, 15.86},
           {"opt-1.3b", "--quantization int8", 2.07, 5.81},
           {"opt-1.3b", "--quantization none", 3.27, 4.18},
           {"flan-t5-large", "--quantization none", 1.97, 2.12}}) {
    const double planned_gb =
        1e-9 *
        planned_bytes(
            row.shape,
            fmt::format(
                "{} --lora_r 16 --lora_target_modules peft-default --gradient_checkpointing true "
                "--max_length 512 --max_target_length 128",
                row.flags));
    EXPECT_LE(planned_gb, row.held_gb) << row.shape << " " << row.flags;
    EXPECT_LT(row.held_gb, row.peft_gb) << row.shape << " " << row.flags;
  }
}

}  // namespace
}  // namespace shardtune::test
