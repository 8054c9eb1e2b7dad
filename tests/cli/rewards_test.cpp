// Rewards within a whole run. tests/rewards has the built-in ones, and each fault of a command.

#include <csignal>

#include "cli/program.h"
#include "core/text.h"

namespace shardtune::test {
namespace {

class Rewards : public Program {
 protected:
  Rewards() {
    std::string rows;
    for (const char* text : {"The fox", "This film is", "What is the sun?"})
      rows += Json{{"prompt", turn("user", text)}}.dump() + "\n";
    write("train.jsonl", rows);
    write("run.yaml",
          "model_name_or_path: models/llama\ntrain_file: train.jsonl\nobjective: grpo\n"
          "quantization: none\nnum_generations: 2\nglobal_batch_size: 6\nmax_steps: 2\n"
          "max_completion_length: 4\nmax_length: 64\nshuffle: false\nlogging_steps: 1\n");
  }

  static Json turn(const char* role, const std::string& text) {
    return Json::array({Json{{"role", role}, {"content", text}}});
  }

  std::vector<JsonObject> completions(const std::string& run) const {
    return lines_in(read_file(path(run) / "completions.jsonl"));
  }

  Figures rewards(const std::string& run) const {
    Figures all;
    for (const JsonObject& row : completions(run)) all.push_back(row.get<double>("reward"));
    return all;
  }

  // What `predict` makes of a run's completions.
  Figures scores(const std::string& run, const std::string& flags) const {
    const std::vector<JsonObject> prompts = lines_in(read_file(path("train.jsonl")));
    std::string rows;
    for (const JsonObject& row : completions(run)) {
      rows += Json{{"prompt", prompts.at(row.get<int64_t>("index")).get<Json>("prompt")},
                   {"completion", turn("assistant", row.get<std::string>("completion"))}}
                  .dump() +
              "\n";
    }
    write("sampled.jsonl", rows);
    return column_of<double>(succeed("predict --input_file sampled.jsonl " + flags), "prediction");
  }

  void write_adapter() const {
    write("pairs.jsonl", Json{{"prompt", turn("user", "Hi")},
                              {"chosen", turn("assistant", "Hello")},
                              {"rejected", turn("assistant", "No")}}
                             .dump());
    succeed(
        "train --model_name_or_path models/llama --objective reward --train_file pairs.jsonl "
        "--chat_template chatml --quantization none --learning_rate 0.01 --max_steps 2 "
        "--output_dir judge");
  }
};

TEST_F(Rewards, AModelScoresAsPredictDoesWithItsOwnTemplateAndIsPlannedFor) {
  write_adapter();
  const double tolerance = on_gpu() ? 0.05 : kReordered;  // bf16, in batches of other sizes
  train("by-adapter", "--reward_model judge");
  const Figures expected = scores("by-adapter", "--adapter_name_or_path judge");
  EXPECT_LT(distance(rewards("by-adapter"), expected), tolerance);
  EXPECT_NE(expected[0], expected[1]);
  if (on_gpu()) return;

  succeed("merge --adapter_name_or_path judge --to whole");
  train("by-whole", "--reward_model whole --sharding full", 2);
  train("by-adapter", "--reward_model judge");
  succeed("train by-adapter/config.yaml");
  EXPECT_THAT(refusal("train by-adapter/config.yaml --reward_model whole"),
              AllOf(HasSubstr("other settings"), HasSubstr("reward_model: ")));
  EXPECT_LT(distance(rewards("by-whole"), expected), tolerance);

  const auto planned = [&](const std::string& flags) {
    return succeed("plan run.yaml --json " + flags).json().get<JsonObject>("bytes_per_rank");
  };
  const JsonObject with = planned("--reward_model judge");
  EXPECT_GT(with.get<int64_t>("reward_model"), with.get<int64_t>("base_weights") / 2);
  EXPECT_EQ(with.get<int64_t>("total") - with.get<int64_t>("reward_model"),
            planned("").get<int64_t>("total"));
  for (const char* other : {"models/llama", "by-adapter"}) {
    EXPECT_THAT(refusal(fmt::format("train run.yaml --reward_model {}", other)),
                AllOf(HasSubstr("reward_model ("), HasSubstr("not a classifier with one output")));
  }
}

TEST_F(Rewards, ASlowCommandIsNoHangAndAStopDoesNotWaitForOneThatHangs) {
  if (on_gpu()) GTEST_SKIP() << "no device has a part in this";
  write("a judge.sh", R"(read -r line; sleep 4; echo "$1"; echo $$ >>pids; exec sleep 600)");
  write("run.yaml",
        read_file(path("run.yaml")) + "reward_command: sh a\\ judge.sh \"[1, 2,\"' 3]'\n");
  Process process(command("train run.yaml --hang_timeout 3", 2));
  ASSERT_TRUE(eventually([&] {
    return process.has_ended() || (std::filesystem::exists(path("pids")) &&
                                   count_occurrences(read_file(path("pids")), "\n") == 2);
  }));
  for (const int rank : {0, 1}) process.signal_rank(rank, SIGINT);
  EXPECT_EQ(process.wait(), 75) << process.errors();
  EXPECT_THAT(files_in("output/checkpoints"), ElementsAre("step-000001.h5"));
  for (const std::string& pid : split_words(read_file(path("pids")), '\n'))
    EXPECT_NE(::kill(std::stoi(pid), 0), 0);
}

}  // namespace
}  // namespace shardtune::test
