// What `plan` says of a named card, and of the time that a run takes.

#include "cli/program.h"
#include "core/math.h"

namespace shardtune::test {
namespace {

class Planning : public Program {
 protected:
  Planning() { std::filesystem::create_directory_symlink(source_path("configs"), path("configs")); }

  Result plan(const std::string& shape, const std::string& flags) const {
    return succeed(
        fmt::format("plan --device cuda --dtype auto --model_name_or_path configs/shapes/{} "
                    "--max_length 2048 {}",
                    shape, flags));
  }
};

double measured_speed(const std::string& name) {
  double speed = 0;
  const Json all = {{"records", Json::parse(read_file(source_path("bench/results.json")), "")}};
  for (const JsonObject& record : JsonObject(all, "").get<std::vector<JsonObject>>("records")) {
    if (record.get<std::string>("name") == name &&
        record.get<std::string>("device", "") == "NVIDIA H200")
      speed = record.get<double>("tokens_per_s");
  }
  return speed;
}

TEST_F(Planning, SpeedIsWithinFifteenPercentOfWhatWasMeasured) {
  const std::string attention = "--lora_target_modules q_proj,k_proj,v_proj,o_proj ";
  const std::string one = "--per_device_train_batch_size 1 ";
  const std::string lean =
      "--gradient_checkpointing true --lora_target_modules peft-default --max_length 512 ";
  for (const auto& [name, shape, flags] : std::initializer_list<std::array<std::string, 3>>{
           {"mistral-7b/shardtune/off", "mistral-7b", ""},
           {"mistral-7b/shardtune/on", "mistral-7b", "--gradient_checkpointing true"},
           {"mistral-7b/shardtune/fp8", "mistral-7b", "--fp8 true"},
           {"mistral-7b/shardtune/30GiB", "mistral-7b", "--memory_limit 30GiB"},
           {"tinyllama/shardtune/off", "tinyllama", attention + "--max_length 512"},
           {"esm2-650m/shardtune/off", "esm2-650m",
            "--task token_classification --max_length 1024 --per_device_train_batch_size 8"},
           {"flan-t5-large/shardtune/off", "flan-t5-large",
            "--max_length 512 --max_target_length 128 --per_device_train_batch_size 16"},
           {"gemma-3-4b/shardtune/off", "gemma-3-4b", ""},
           {"qwen3-30b-a3b/shardtune/20GiB", "qwen3-30b-a3b",
            one + attention + "--memory_limit 20GiB"},
           {"qwen3-30b-a3b/shardtune/24GiB", "qwen3-30b-a3b",
            one + "--memory_limit 24GiB --optim adamw_8bit"},
           {"gpt-oss-20b/shardtune/14GiB", "gpt-oss-20b", one + attention + "--memory_limit 14GiB"},
           {"peak/shardtune/opt-1.3b-none", "opt-1.3b", lean + "--quantization none"},
           {"peak/shardtune/opt-6.7b-int8", "opt-6.7b", lean + "--quantization int8"}}) {
    const Result result = plan(shape, "--json --gpu h200 --micro_batch_tokens as_given " + flags);
    EXPECT_NEAR(result.figure("estimated_tokens_per_s") / measured_speed(name), 1, 0.15) << name;
  }
}

TEST_F(Planning, ANamedCardDecidesTheLimitAndTheType) {
  const Result t4 = plan("mistral-7b", "--gpu t4");
  EXPECT_THAT(t4.output, AllOf(HasSubstr("in fp16"), HasSubstr("nf4 with double quantization"),
                               HasSubstr("on the T4, from its published peaks")));
  const JsonObject small = plan("mistral-7b", "--gpu t4 --json").json();
  const JsonObject large = plan("mistral-7b", "--gpu a100-80 --json").json();
  EXPECT_TRUE(small.get<bool>("fits"));
  EXPECT_LT(small.get<int64_t>("memory_limit"), 15 * kGiB);
  EXPECT_GT(large.get<double>("estimated_tokens_per_s"),
            3 * small.get<double>("estimated_tokens_per_s"));
  EXPECT_FALSE(plan("llama-2-70b", "--gpu rtx4090 --json").json().get<bool>("fits"));
  EXPECT_THAT(refusal("plan run.yaml --gpu a100"), HasSubstr("a100-80"));
  EXPECT_THAT(refusal("plan run.yaml --gpu t4 --device cpu"), HasSubstr("remove one of them"));
}

TEST_F(Planning, WithRowsItCountsTheStepsAndTheirTime) {
  write("rows.jsonl", token_rows(std::vector(32, 100)));
  const auto with_epochs = [&](int epochs) {
    return plan("tinyllama", fmt::format("--gpu h200 --json --train_file rows.jsonl "
                                         "--num_train_epochs {}",
                                         epochs));
  };
  const Result one = with_epochs(1);
  EXPECT_EQ(one.figure("steps"), 8);
  EXPECT_NEAR(one.figure("estimated_seconds") * one.figure("estimated_tokens_per_s"), 3200, 1);
  EXPECT_NEAR(with_epochs(3).figure("estimated_seconds") / one.figure("estimated_seconds"), 3,
              1e-6);
  const auto total = [](const JsonObject& json) {
    return json.get<JsonObject>("bytes_per_rank").get<int64_t>("total");
  };
  EXPECT_LT(total(one.json().get<JsonObject>("with_data")), total(one.json()));

  const Result without = plan("tinyllama", "--gpu h200 --json --train_file absent.jsonl");
  EXPECT_THAT(without.errors, HasSubstr("made without the rows"));
  EXPECT_FALSE(without.json().has("estimated_seconds"));
}

}  // namespace
}  // namespace shardtune::test
