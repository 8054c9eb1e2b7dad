// Keys that the program hands on to other layers, and those that it fixes at a run's first start.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "cli/program.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

using Keys = Program;

TEST_F(Keys, OfTheDataGiveWhatTheUsualColumnsWould) {
  struct Twins {
    const char* model;
    const char* flags;  // for the first file
    const char* file;
    const char* usual_file;
  };
  write("labels.fasta", ">p\n010\n");
  write("template.jinja",
        "{% for m in messages %}{{ m.content }}{{ eos_token if loop.last else '=' }}{% endfor %}");
  const char* pair = R"({"prompt": "two", "completion": "four"})";
  for (
      const Twins& twins : std::vector<Twins>{
          {"llama", "--dataset_text_field body", R"({"text": "no", "body": "one"})",
           R"({"text": "one"})"},
          {"llama", "--train_on all", R"({"prompt": "a", "completion": " b"})",
           R"({"text": "a b"})"},
          {"llama", "--prompt_format chat", pair,
           R"({"messages": [{"role": "user", "content": "two"}, {"role": "assistant", "content": "four"}]})"},
          {"gpt2", "--prompt_format chat --chat_template template.jinja", pair,
           R"({"prompt": "two=", "completion": "four"})"},
          {"llama", "--max_length 2 --long_rows drop",
           "{\"input_ids\": [5, 6, 7]}\n{\"input_ids\": [8, 9]}", R"({"input_ids": [8, 9]})"},
          {"flan_t5", "--target_field gist", R"({"source": "a", "target": "no", "gist": "b"})",
           R"({"source": "a", "target": "b"})"},
          {"t5", "--max_target_length 2", R"({"input_ids": [5], "labels": [6, 7, 8]})",
           R"({"input_ids": [5], "labels": [6, 7]})"},
          {"esm", "--label_field kind --class_names z,a",
           R"({"sequence": "MKV", "label": 0, "kind": "a"})", R"({"sequence": "MKV", "label": 1})"},
          {"esm", "--label_pattern y=(.)", ">p y=1\nMKV\n", R"({"sequence": "MKV", "label": 1})"},
          {"esm", "--train_labels_file labels.fasta", ">p\nMKV\n",
           R"({"sequence": "MKV", "labels": [0, 1, 0]})"},
          {"esm", "--label_mask_field seen",
           R"({"sequence": "MKV", "labels": [0, 1, 1], "seen": [1, 0, 1]})",
           R"({"sequence": "MKV", "labels": [0, -100, 1]})"}}) {
    const std::string file = twins.file[0] == '>' ? "own.fasta" : "own.jsonl";
    write(file, twins.file);
    write("usual.jsonl", twins.usual_file);
    const std::string preview =
        fmt::format("preview --json --model_name_or_path models/{} --train_file ", twins.model);
    EXPECT_EQ(succeed(preview + file + " " + twins.flags).output,
              succeed(preview + "usual.jsonl").output)
        << twins.flags;
  }
}

TEST_F(Keys, Bf16WinsOverTheComputeTypeWithANote) {
  const Result result =
      succeed("plan run.yaml --device auto --dtype= --bf16 --bnb_4bit_compute_dtype float16");
  EXPECT_THAT(result.output, HasSubstr(" in bf16,"));
  EXPECT_THAT(result.errors, HasSubstr("bf16 wins over bnb_4bit_compute_dtype: float16"));
}

TEST_F(Keys, AClassifiersMetricsRiseToOneAsItLearnsItsRows) {
  write("rows.fasta", ">p\nMKVLA\n>q\nGGKV\n");
  write("labels.fasta", ">p\nHHECH\n>q\nCCEH\n");
  train("out",
        "--model_name_or_path models/esm --train_file rows.fasta --train_labels_file labels.fasta "
        "--validation_file rows.fasta "
        "--validation_labels_file labels.fasta --max_steps 30 --eval_steps 30 --eval_on_start "
        "--learning_rate 0.02");
  for (const char* metric : {"eval_accuracy", "eval_f1", "eval_mcc", "eval_auc"}) {
    EXPECT_THAT(logged("out", metric), ElementsAre(testing::Lt(0.9), testing::DoubleNear(1, 1e-9)))
        << metric;
  }
  EXPECT_THAT(adapter("out").info->class_names, ElementsAre("C", "E", "H"));
}

TEST_F(Keys, GeneratedMetricsRiseToOneAsTheAnswersAreLearned) {
  write("train.jsonl", R"({"source": "first", "target": "the cat"}
{"source": "and a second", "target": "a dog"})");
  train("out",
        "--model_name_or_path models/flan_t5 --validation_file train.jsonl --max_steps 60 "
        "--eval_steps 60 --eval_on_start "
        "--learning_rate 0.02 --modules_to_save lm_head --max_new_tokens 12");
  for (const char* metric : {"eval_rouge_1", "eval_rouge_2", "eval_rouge_l", "eval_rouge_lsum"})
    EXPECT_THAT(logged("out", metric), ElementsAre(0, 1)) << metric;
}

TEST_F(Keys, TheRevisionAndTheDateOfTheFirstStartOutliveAResume) {
  const auto publish = [&](char digit, const std::string& model) {
    std::string commit(40, digit);
    write("hub/models--team--tiny/refs/main", commit);
    fs::create_directories(path("hub/models--team--tiny/snapshots"));
    fs::copy(path("models") / model, path("hub/models--team--tiny/snapshots") / commit);
    return commit;
  };
  const std::string first = publish('1', "llama");
  write("dated.jinja",
        "{{ strftime_now('%d %b %Y') }}{% for m in messages %}{{ m.content + eos_token }}{% endfor "
        "%}");
  write("train.jsonl", R"({"instruction": "Count.", "output": "one two"})");
  const std::string flags =
      "--model_name_or_path team/tiny --chat_template dated.jinja --max_steps 4 --save_steps 2";
  train("whole", flags + " --template_date 2001-02-03");
  interrupt("whole", 2, "resumed");

  publish('2', "gpt2");
  train("resumed", flags);
  EXPECT_LE(distance(adapter("resumed"), adapter("whole")), exactly());
  EXPECT_EQ(adapter("resumed").info->model_revision, first);
  EXPECT_EQ(adapter("resumed").files.at("chat_template.jinja"), read_file(path("dated.jinja")));
  train("today", flags + " --model_revision " + first);
  EXPECT_GT(distance(adapter("today"), adapter("whole")), 1e-3);
}

TEST_F(Program, ASignalCutsAnEvaluationShortAndTheResumeRepeatsIt) {
  write("validation.jsonl", token_rows(std::vector(1500, 8)));
  const std::string flags =
      "--validation_file validation.jsonl --per_device_eval_batch_size 1 --max_steps 2 "
      "--eval_steps 1";
  Process process(command("train run.yaml --output_dir out " + flags));
  ASSERT_TRUE(eventually([&] { return process.errors().find("step 1/2") != std::string::npos; }));
  ::kill(process.pid(), SIGTERM);
  ASSERT_EQ(process.wait(), 75) << process.errors();
  EXPECT_THAT(files_in("out/checkpoints"), ElementsAre("step-000001.h5"));
  train("out", flags);
  EXPECT_THAT(logged("out", "step", "eval_loss"), ElementsAre(1, 2));
}

TEST_F(Program, ATerminalGetsABarInPlaceOfLines) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  Process process(Words{"TERM=xterm", "sh", "-c", R"(exec env "$@" 2>"$0")", ptsname(terminal)} +
                  command("train run.yaml"));
  std::string shown;
  eventually([&] {
    const bool ended = process.has_ended();
    std::array<char, 4096> piece{};
    for (ssize_t bytes = 0; (bytes = ::read(terminal, piece.data(), piece.size())) > 0;)
      shown.append(piece.data(), bytes);
    return ended;
  });
  ::close(terminal);
  EXPECT_THAT(shown, AllOf(HasSubstr("[########----------------] 1/3  loss "),
                           HasSubstr(" tokens/s "), Not(HasSubstr("grad_norm"))));
}

TEST_F(Program, TheExpectedAnswerIsCleanedButNotARewardsOwnColumns) {
  write("train.jsonl", R"({"prompt": "P", "answer": "it\u2019s", "path": "cafe\u0301"})");
  EXPECT_THAT(succeed("preview run.yaml --objective grpo --reward_command cat --clean_text").output,
              testing::AllOf(HasSubstr("it's"), HasSubstr("cafe\u0301")));
}

TEST_F(Program, AnAdapterRemembersThatItsTextWasCleaned) {
  write("train.jsonl", R"({"text": "it\u2019s a\u00a0fox"})");
  write("plain.jsonl", R"({"text": "it's a fox"})");
  train("run", "--clean_text --max_steps 1");
  const auto loss = [&](const std::string& flags) {
    return succeed("eval --adapter_name_or_path run --validation_file " + flags)
        .figure("eval_loss");
  };
  EXPECT_NEAR(loss("train.jsonl"), loss("plain.jsonl"), exactly());
  EXPECT_GT(std::abs(loss("train.jsonl --clean_text false") - loss("plain.jsonl")), 0.01);
}

}  // namespace
}  // namespace shardtune::test
