// What the ranks of a job tell of each other, and what they leave to one of them.

#include "cli/program.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;

class Ranks : public Program {
 protected:
  void write_reward(const std::string& for_each_question) const {
    write("reward", "#!/bin/sh\nwhile read -r _; do\n" + for_each_question + "\ndone\n");
    fs::permissions(path("reward"), fs::perms::owner_exec, fs::perm_options::add);
  }

  // Two ranks, in the folders `a` and `b`, as on nodes that share no files.
  Result run_apart(const std::string& line, const std::string& more_for_b = "") const {
    const auto in = [&](const char* folder, const std::string& own_line) {
      Words words = command(own_line);
      *(std::ranges::find(words, "-C") + 1) = path(folder);
      return Words{"env"} + words;
    };
    Process job(mpirun(1) + in("a", line) + Words{":", "-np", "1"} + in("b", line + more_for_b));
    const int status = job.wait();
    return {status, job.output(), job.errors()};
  }
};

TEST_F(Ranks, ADifferenceInOptionsDataOrAdapterIsRefusedAndNamesTheRank) {
  if (on_gpu()) GTEST_SKIP() << "it is found before the GPU is used";
  train("run", "--max_steps 1");
  train("other", "--max_steps 2");
  for (const std::string node : {"a/", "b/"}) {
    write(node + "rows.jsonl", token_rows({5, 9, 4}));
    fs::copy(path("run/adapter"), path(node + "adapter"));
  }
  const std::string line =
      "eval --adapter_name_or_path adapter --validation_file rows.jsonl "
      "--model_name_or_path " +
      path("models/llama").string();
  const auto expect_refusal = [](const Result& result, const std::string& pattern) {
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.errors, ContainsRegex("error: the ranks do not have the same " + pattern));
  };
  const Result alike = run_apart(line);
  EXPECT_EQ(alike.status, 0) << alike.errors;
  expect_refusal(run_apart(line, " --predictions_file p.jsonl"),
                 "options: .* rank 1 on .* has \"predictions_file: p.jsonl\"");

  write("b/rows.jsonl", token_rows({5, 9, 4}, 1));
  expect_refusal(run_apart(line), "validation data: .* rank 1 on .* has \"3 examples");

  fs::remove_all(path("b/adapter"));
  fs::copy(path("other/adapter"), path("b/adapter"));
  expect_refusal(run_apart(line), "adapter of the model: .* rank 1 on .*lora_");
}

TEST_F(Ranks, OnlyTheFirstReadsTheDataBeforeTheFirstStep) {
  if (on_gpu()) GTEST_SKIP() << "the device has no part in it";
  constexpr int kRows = 4000;
  std::string texts;
  std::string prompts;
  for (int row = 0; row < kRows; ++row) {
    texts += Json{{"text", "the dog sleeps"}, {"label", row % 3 == 0 ? "yes" : "no"}}.dump() + "\n";
    prompts += Json{{"prompt", "The fox"}, {"answer", row}}.dump() + "\n";
  }
  write("texts.jsonl", texts);
  write("more.jsonl", texts);
  write("prompts.jsonl", prompts);
  write_reward(R"(echo '{"one": [1]}')");

  for (const std::string flags :
       {"--train_file texts.jsonl --packing --micro_batch_tokens as_given --added_tokens <unused>",
        "--model_name_or_path models/bert --train_file texts.jsonl --train_file more.jsonl "
        "--class_weights balanced",
        "--train_file prompts.jsonl --objective grpo --reward_command ./reward "
        "--num_generations 2 --global_batch_size 2 --max_completion_length 2"}) {
    fs::remove_all(path("run"));
    Process job(
        Words{"SHARDTUNE_LOG=debug"} +
        command("train run.yaml --output_dir run --max_steps 1 --validation_split 0.0005 " + flags,
                2));
    ASSERT_EQ(job.wait(), 0) << job.errors();
    const auto bytes_read_by = [log = job.errors()](int rank) {
      const std::string words = fmt::format("rank {}: read ", rank);
      return std::stoll(log.substr(log.find(words)).substr(words.size()));
    };
    EXPECT_GT(bytes_read_by(0), texts.size()) << flags;
    EXPECT_LT(bytes_read_by(1), kRows) << flags;
  }
}

TEST_F(Ranks, EachOnesTimeIsInTheMetricsAndAddsUpToTheStep) {
  train("run", "--sharding full --max_steps 3", 2);
  const std::vector<JsonObject> rows = lines_in(read_file(path("run/metrics.jsonl")));
  ASSERT_EQ(rows.size(), 3);
  for (const JsonObject& row : rows) {
    const auto compute = row.get<Figures>("rank_compute_seconds");
    const auto waiting = row.get<Figures>("rank_waiting_seconds");
    const auto collectives = row.get<Figures>("rank_collective_seconds");
    const auto tokens = row.get<Figures>("rank_tokens");
    EXPECT_THAT(compute, ElementsAre(testing::Gt(0), testing::Gt(0)));
    EXPECT_THAT(collectives, ElementsAre(testing::Gt(0), collectives.at(0)));
    EXPECT_EQ(std::ranges::min(waiting), 0);
    const double seconds = (tokens.at(0) + tokens.at(1)) / row.get<double>("tokens_per_s");
    EXPECT_NEAR(compute[0] + waiting[0] + collectives[0], seconds, 1e-5 * seconds);  // as floats
  }
}

TEST_F(Ranks, StatusAndTheReportNameASlowOne) {
  if (on_gpu()) GTEST_SKIP() << "the delay is the host's";
  write("prompts.jsonl", "{\"prompt_ids\": [5, 6, 7]}\n");
  write_reward(R"([ "$OMPI_COMM_WORLD_RANK" != 1 ] || sleep 0.5
                  echo "{\"rank\": [$OMPI_COMM_WORLD_RANK]}")");
  succeed(
      "train --model_name_or_path models/llama --train_file prompts.jsonl --objective grpo "
      "--reward_command ./reward --num_generations 3 --global_batch_size 3 --max_steps 3 "
      "--max_completion_length 2 --output_dir run",
      3);
  EXPECT_THAT(succeed("status run").output, ContainsRegex("\nrank 1 on .* is slow"));
  EXPECT_EQ(succeed("status run --json").figure("slow_rank"), 1);
  EXPECT_THAT(read_file(path("run/report.html")), ContainsRegex("rank 1 on [^<]* is slow"));
}

}  // namespace
}  // namespace shardtune::test
