// What `plan` promises, and what `bench` and `train` measure.

#include "cli/program.h"
#include "core/math.h"
#include "core/random.h"
#include "core/text.h"

namespace shardtune::test {
namespace {

class MemoryUse : public Program {
 protected:
  // In some containers the driver tells a process's memory only while it has the card to itself, so
  // the runs are repeated until both measure the same thing.
  void expect_same_peaks(const std::string& first, const std::string& second) const {
    const auto is_told = [&](const std::string& name, const std::string& flags) {
      const Result run =
          train(name, flags + " --resume_from_checkpoint none --overwrite_output_dir");
      return run.errors.find("the driver does not tell") == std::string::npos;
    };
    for (int tries = 0; tries < 3 && is_told("first", first) != is_told("second", second);) ++tries;
    EXPECT_EQ(logged("second", "peak_memory_bytes"), logged("first", "peak_memory_bytes"));
  }

  static double planned(const Result& plan, const char* part) {
    return plan.json().get<JsonObject>("bytes_per_rank").get<double>(part);
  }

  // The weights of write_shape's model, in fp32. Only the last layer and what lies outside the
  // layers are random, so that it has a gradient. The rest are zeros that take no room on disk.
  void write_sparse_weights(const std::string& name, int layers, int64_t hidden,
                            int64_t vocabulary) const {
    Words entries;
    int64_t bytes = 0;
    const auto add = [&](const std::string& module, int64_t rows, int64_t cols) {
      entries.push_back(fmt::format(
          R"("{}.weight": {{"dtype": "F32", "shape": [{}{}], "data_offsets": [{}, {}]}})", module,
          rows, cols > 1 ? fmt::format(", {}", cols) : "", bytes, bytes + 4 * rows * cols));
      bytes += 4 * rows * cols;
    };
    for (const char* module : {"model.embed_tokens", "lm_head"}) add(module, vocabulary, hidden);
    add("model.norm", hidden, 1);
    std::vector<float> random;
    for (int layer = layers - 1; layer >= 0; --layer) {
      const std::string block = fmt::format("model.layers.{}.", layer);
      for (const char* module : {"input_layernorm", "post_attention_layernorm"})
        add(block + module, hidden, 1);
      for (const char* module : {"q", "k", "v", "o"})
        add(block + "self_attn." + module + "_proj", hidden, hidden);
      for (const char* module : {"mlp.gate_proj", "mlp.up_proj"})
        add(block + module, 4 * hidden, hidden);
      add(block + "mlp.down_proj", hidden, 4 * hidden);
      if (random.empty()) random.resize(bytes / sizeof(float));
    }
    for (size_t i = 0; i < random.size(); ++i) random[i] = 0.1F * (random_uniform(0, i) - 0.5F);
    const std::string header = "{" + join(entries) + "}";
    const uint64_t length = header.size();
    write(name + "/model.safetensors",
          std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
              std::string(reinterpret_cast<const char*>(random.data()), 4 * random.size()));
    std::filesystem::resize_file(path(name) / "model.safetensors", sizeof(length) + length + bytes);
  }
};

TEST_F(MemoryUse, EachShardedRankHoldsItsShareOfTheBase) {
  if (on_gpu()) GTEST_SKIP() << "ranks that share a GPU cannot be measured apart";
  write_shape("deep", 48, 128, 64);
  write_sparse_weights("deep", 48, 128, 64);
  write("train.jsonl", token_rows({4}));
  const std::string flags =
      " --model_name_or_path deep --quantization none --max_length 4 --lora_target_modules "
      "layers.47.mlp.up_proj --per_device_train_batch_size 1 --sharding full";
  const auto base = static_cast<double>(std::filesystem::file_size(path("deep/model.safetensors")));
  for (const int ranks : {1, 2, 3}) {
    train(std::to_string(ranks), flags, ranks);
    const double peak = logged(std::to_string(ranks), "peak_memory_bytes").at(0);
    // The rest is mostly two gathered blocks, of 2% each.
    EXPECT_NEAR(peak / base, 1.0 / ranks + 0.04, 0.04) << ranks;
    const Result plan =
        succeed(fmt::format("plan run.yaml --json --world_size {} {}", ranks, flags));
    EXPECT_NEAR(peak / planned(plan, "total"), 1, 0.03);
  }
}

TEST_F(MemoryUse, NoRankHoldsTheWholeModelInHostMemory) {
  if (on_gpu()) GTEST_SKIP() << "the CUDA libraries dwarf the model";
  write_shape("large", 64, 512, 64);
  write_sparse_weights("large", 64, 512, 64);
  ASSERT_GE(std::filesystem::file_size(path("large/model.safetensors")), kGiB);
  write("train.jsonl", token_rows({2}));
  train("small", "--sharding full", 4);
  train("out",
        "--sharding full --model_name_or_path large --lora_target_modules layers.63.mlp.up_proj",
        4);
  const double growth = logged("out", "peak_host_memory_bytes").at(0) -
                        logged("small", "peak_host_memory_bytes").at(0);
  // While loading, a rank also holds one block as it is stored: 16 MiB.
  EXPECT_LT(growth, logged("out", "peak_memory_bytes").at(0) + 16 * kMiB);
  EXPECT_LT(growth, kGiB / 16);
}

TEST_F(MemoryUse, EvaluationTakesNoMoreForMoreRows) {
  const std::string flags = " --max_length 16 --eval_on_start --max_steps 1";
  write("few.jsonl", token_rows(std::vector(10, 16)));
  write("many.jsonl", token_rows(std::vector(2000, 16)));
  expect_same_peaks("--validation_file few.jsonl" + flags, "--validation_file many.jsonl" + flags);
  EXPECT_LE(logged("second", "peak_memory_bytes").at(0),
            planned(succeed("plan run.yaml --json" + flags), "total"));
}

TEST_F(MemoryUse, TheFullLogitsNeverExist) {
  write_shape("wordy", 1, 16, 150'000);
  write("train.jsonl", token_rows({5, 9, 4096}));
  const std::string flags =
      " --model_name_or_path wordy --random_init --max_length 4096 --per_device_train_batch_size 1 "
      "--shuffle false";
  train("out", flags);
  const double peak = logged("out", "peak_memory_bytes").at(2);
  EXPECT_LE(peak, planned(succeed("plan run.yaml --json" + flags), "total") * 1.001);
  EXPECT_LT(peak, 4096.0 * 150'000 * 4 / (on_gpu() ? 2 : 4));
}

TEST_F(MemoryUse, RowsOfTheFullLengthTakeNotAByteMoreThanPlanned) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's libraries allocate for themselves";
  write("train.jsonl", token_rows({16, 16, 16, 16}));
  train("out", "--max_length 16");
  EXPECT_LE(logged("out", "peak_memory_bytes").at(0),
            planned(succeed("plan run.yaml --json --max_length 16"), "total"));
}

TEST_F(MemoryUse, RowsThatNeedManyAttentionPlansStayWithinThePlannedMemory) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  write_shape("long", 1, 128, 64);
  write("train.jsonl", token_rows({300, 700, 1500, 2048}));
  const std::string flags =
      " --model_name_or_path long --random_init --dtype auto --per_device_train_batch_size 1 "
      "--num_train_epochs 1";
  train("out", flags);
  EXPECT_LE(logged("out", "peak_memory_bytes").at(3),
            planned(succeed("plan run.yaml --json" + flags), "total"));
}

TEST_F(MemoryUse, ShortDataDoesNotPayForMaxLength) {
  expect_same_peaks("--max_length 60", "--max_length 1024");
}

TEST_F(MemoryUse, ARunThatCannotFitIsToldWhatWould) {
  const std::string flags =
      " --model_name_or_path models/llama --random_init --max_length 256 --max_steps 1 "
      "--gradient_checkpointing --micro_batch_tokens as_given ";
  const auto limit = static_cast<int64_t>(
      planned(succeed("plan --json --per_device_train_batch_size 2" + flags), "total"));
  const std::string limited =
      fmt::format("{} --memory_limit {}B --per_device_train_batch_size ", flags, limit);
  EXPECT_THAT(refusal("bench" + limited + "16"),
              AllOf(HasSubstr("activations"),
                    HasSubstr("micro_batch_tokens: auto (now as_given), which needs")));
  EXPECT_FALSE(succeed("plan --json" + limited + "16").json().get<bool>("fits"));
  EXPECT_LE(succeed("bench" + limited + "16 --micro_batch_tokens auto").figure("peak_memory_bytes"),
            1.001 * static_cast<double>(limit));
}

TEST_F(MemoryUse, PlanNeedsOnlyTheConfig) {
  const std::string line = fmt::format(
      "plan --model_name_or_path {} --device auto --dtype auto --train_file absent.jsonl "
      "--world_size 16 --ranks_per_node 4 ",
      source_path("configs/shapes/llama-2-70b").string());
  const Result full = succeed(line + "--json --sharding full");
  const Result node =
      succeed(line + "--json --sharding node --memory_limit 70GiB --gradient_checkpointing");
  EXPECT_EQ(full.json().get<std::string>("sharding"), "full");
  EXPECT_NEAR(planned(node, "base_weights") / planned(full, "base_weights"), 4, 0.05);
  EXPECT_TRUE(node.json().get<bool>("fits"));
  EXPECT_EQ(node.figure("recomputed_blocks"), 80);
  double sum = 0;
  for (const char* part : {"base_weights", "adapters", "optimizer", "activations", "buffers"})
    sum += planned(full, part);
  EXPECT_EQ(sum, planned(full, "total"));
  EXPECT_THAT(succeed(line).output, HasSubstr("16 GPU rank(s) in bf16"));
  EXPECT_THAT(succeed(line + "--json --device cpu").output, HasSubstr(R"("fits":null)"));
}

using Bench = Program;

TEST_F(Bench, RunsTheStepsThatTrainingDoes) {
  const std::string flags = " --lr_scheduler_type constant --lora_dropout 0.1";
  train("out", "--max_steps 5" + flags);
  const Result bench = succeed("bench run.yaml --max_steps 2 --profile" + flags);
  EXPECT_LE(distance({bench.figure("loss")}, {logged("out", "loss").back()}), 1e-6 + exactly());
  EXPECT_LE(distance({bench.figure("grad_norm")}, {logged("out", "grad_norm").back()}), exactly());
  EXPECT_GT(bench.figure("first_step_s"), 0);
  EXPECT_GT(bench.json().get<JsonObject>("profile").keys().size(), 3U);
}

TEST_F(Bench, TimesEveryTaskWithoutDataOrWeights) {
  for (const auto& [flags, tokens] : {std::pair{"llama", 16},
                                      {"t5", 16 + 8},
                                      {"whisper", 10 + 8},
                                      {"esm --task token_classification", 16},
                                      {"esm --num_labels 1", 16}}) {
    const Result bench =
        succeed(std::string("bench --random_init --max_length 16 --max_target_length 8 --max_steps "
                            "1 --model_name_or_path models/") +
                flags);
    EXPECT_NEAR(bench.figure("tokens_per_s") * bench.figure("step_s"), 4 * tokens, 1e-6) << flags;
    EXPECT_GT(bench.figure("grad_norm"), 0) << flags;
  }
}

TEST_F(Bench, ASimulatedLinkTakesItsTime) {
  const std::string line =
      "bench --model_name_or_path models/llama --max_length 8 --max_steps 1 --sharding full "
      "--world_size 8";
  EXPECT_THAT(refusal(line), HasSubstr("mpirun -np 8"));
  const Result slow = succeed(line + " --simulated_link_gbps 0.01");
  EXPECT_TRUE(slow.json().get<bool>("simulated"));
  const double others_bytes = 7 * slow.json()
                                      .get<JsonObject>("plan")
                                      .get<JsonObject>("bytes_per_rank")
                                      .get<double>("base_weights");
  EXPECT_GT(slow.figure("step_s"), others_bytes / 0.01e9);
}

}  // namespace
}  // namespace shardtune::test
