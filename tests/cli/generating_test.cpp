// Sampling in `predict`, `chat`, and decoding's benchmark.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <set>

#include "cli/program.h"
#include "core/text.h"

namespace shardtune::test {
namespace {

class Generating : public Program {
 protected:
  Result predict(const std::string& model, const std::string& flags, int ranks = 1) const {
    return succeed(fmt::format("predict --model_name_or_path models/{} --quantization none "
                               "--input_file rows.jsonl {}",
                               model, flags),
                   ranks);
  }
};

TEST_F(Generating, FrequenciesAreThoseOfTransformersUnderEachFilter) {
  constexpr int kDraws = 20000;
  const JsonObject record = JsonObject::read(source_path("tests/fixtures/sampling.json"));
  const Figures log_probs = record.get<Figures>("logprobs");
  write("rows.jsonl", Json({{"prompt_ids", record.get<Json>("prompt_ids")}}).dump());
  for (const JsonObject& filter : record.get<std::vector<JsonObject>>("cases")) {
    const std::string flags = filter.get<std::string>("flags");
    const Result result =
        predict(record.get<std::string>("model"),
                fmt::format("{} --num_return_sequences {} --max_new_tokens 1 --logprobs "
                            "--per_device_eval_batch_size 500",
                            flags, kDraws));
    Figures counts(log_probs.size());
    for (const JsonObject& line : lines_in(result.output)) {
      const int64_t token = line.get<std::vector<int64_t>>("token_ids").at(0);
      ++counts.at(token);
      ASSERT_NEAR(line.get<Figures>("logprobs").at(0), log_probs[token], 2e-4) << flags;
    }

    // Pearson's statistic has a mean of n and a variance of 2n, for n + 1 tokens.
    double statistic = 0;
    double freedom = -1;
    for (size_t token = 0; const double probability : filter.get<Figures>("probabilities")) {
      const double count = counts[token++];
      if (probability == 0) {
        EXPECT_EQ(count, 0) << flags;
        continue;
      }
      statistic += std::pow(count - kDraws * probability, 2) / (kDraws * probability);
      ++freedom;
    }
    EXPECT_LT(statistic, freedom + 4 * std::sqrt(2 * freedom)) << flags;
  }
}

TEST_F(Generating, TheTextFollowsFromTheSeedAndNotFromBatchesOrRanks) {
  if (on_gpu()) GTEST_SKIP() << "a GPU rounds differently for each batch size";
  write("rows.jsonl", token_rows({40, 2, 17, 33, 5}).append("{\"input_ids\": [7, 8]}\n"));
  for (const char* model : {"llama", "qwen3_5_moe_text", "t5"}) {
    const std::string flags =
        "--temperature 1.3 --top_p 0.95 --repetition_penalty 1.2 --num_return_sequences 3 "
        "--max_new_tokens 24 ";
    const Result alone = predict(model, flags + "--per_device_eval_batch_size 1");
    std::set<std::string> answers;
    for (const Json& answer : column_of<Json>(alone, "prediction")) answers.insert(answer.dump());
    EXPECT_GE(answers.size(), 16) << model;
    EXPECT_EQ(column_of<int64_t>(alone, "sample").at(5), 2);

    EXPECT_EQ(predict(model, flags).output, alone.output) << model;
    EXPECT_EQ(predict(model, flags + "--per_device_eval_batch_size 5", 2).output, alone.output);
    // The fourth rank finishes long before the first.
    EXPECT_EQ(predict(model, flags + "--per_device_eval_batch_size 2 --sharding full", 4).output,
              alone.output)
        << model;
    EXPECT_NE(predict(model, flags + "--seed 1").output, alone.output) << model;
  }
}

TEST_F(Generating, WhatCanDoNothingIsSaid) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("rows.jsonl", R"({"prompt_ids": [5, 6]})");
  EXPECT_THAT(predict("qwen2", "--top_p 0.5 --num_return_sequences 2").errors,
              AllOf(HasSubstr("top_p has no effect, since temperature is 0"),
                    HasSubstr("will all be the same")));
  const std::string line = "predict --model_name_or_path models/qwen2 --input_file rows.jsonl ";
  EXPECT_EQ(succeed(line + "--temperature 1e-42").output, succeed(line).output);
  EXPECT_THAT(refusal(line + "--stop x"), HasSubstr("no tokenizer"));
  EXPECT_THAT(refusal(line + "--top_p 2 --temperature -1 --stop [\"\"]"),
              AllOf(HasSubstr("at most 1"), HasSubstr("at least 0"), HasSubstr("may be empty")));
  EXPECT_THAT(train("out", "--max_steps 1 --temperature 1").errors,
              HasSubstr("--temperature has no effect"));
  write("rows.jsonl", R"({"prompt_ids": [5, 600]})");
  EXPECT_THAT(refusal(line), HasSubstr("outside the model's vocabulary"));
}

TEST_F(Generating, TheBenchmarkTimesStepsApartFromPromptsInThePlannedMemory) {
  write_shape("shape", 2, 64, 300);
  const std::string flags =
      " --decode --model_name_or_path shape --random_init --max_length 48 --prompt_length 32 "
      "--temperature 1 --top_p 0.9 --per_device_eval_batch_size 3";
  const Result result = succeed("bench --profile" + flags);
  EXPECT_NEAR(result.figure("decoded_tokens_per_s") * result.figure("step_s"), 3, 1e-6);
  EXPECT_NEAR(result.figure("prompt_tokens_per_s") * result.figure("prompt_s"), 96, 1e-6);
  EXPECT_EQ(result.figure("captured_graphs"), 1);
  EXPECT_THAT(result.json().get<JsonObject>("profile").keys(),
              testing::IsSupersetOf({"attention", "linear", "head", "sampling"}));

  const JsonObject planned = succeed("plan --json" + flags).json();
  const auto shape = JsonObject::read(path("shape/config.json"));
  const int64_t heads = shape.get<int64_t>("num_attention_heads");
  const int64_t key_bytes = 4 * 64 / heads * shape.get("num_key_value_heads", heads);
  EXPECT_GE(planned.get<int64_t>("decoding_cache_bytes"), 2 * 2 * 3 * 48 * key_bytes);
  EXPECT_EQ(planned.get<JsonObject>("bytes_per_rank").get<double>("total"),
            result.figure("planned_memory_bytes"));
}

TEST_F(Generating, ACacheThatDoesNotFitHoldsFewerRowsBeforeTheBaseIsSharded) {
  if (on_gpu()) GTEST_SKIP() << "a GPU needs more memory than this";
  write("rows.jsonl", token_rows({9, 9}));
  const std::string flags = "--temperature 1 --num_return_sequences 40 --max_new_tokens 200 ";
  const Result roomy = predict("qwen2", flags);
  EXPECT_THAT(roomy.errors, HasSubstr("decoding 64 sequence(s)"));
  const Result tight = predict("qwen2", flags + "--memory_limit 1MiB", 2);
  EXPECT_THAT(tight.errors, AllOf(HasSubstr("sharding none"), Not(HasSubstr("decoding 64"))));
  EXPECT_EQ(tight.output, roomy.output);
  EXPECT_THAT(refusal("bench --decode --model_name_or_path models/qwen2 --max_length 200 "
                      "--per_device_eval_batch_size 64 --memory_limit 1MiB"),
              HasSubstr("try per_device_eval_batch_size"));
  EXPECT_THAT(refusal("predict --model_name_or_path models/t5 --input_file rows.jsonl "
                      "--max_new_tokens 1000000 --memory_limit 1MiB"),
              HasSubstr("try max_new_tokens"));
}

// The tiny Llama, with an adapter that has learnt two conversations by heart.
class Chatting : public Program {
 protected:
  void learn() const {
    const auto turn = [](const char* role, const char* content) {
      return Json({{"role", role}, {"content", content}});
    };
    const auto row = [](std::initializer_list<Json> turns) {
      return Json({{"messages", Json::array(turns)}}).dump() + "\n";
    };
    write("train.jsonl",
          row({turn("user", "hi"), turn("assistant", "1€, 2#!\x1b[0m"), turn("user", "hi"),
               turn("assistant", "again")}) +
              row({turn("system", "FR"), turn("user", "hi"), turn("assistant", "ja")}));
    train("run", "--lora_r 16 --learning_rate 0.01 --max_steps 150 --logging_steps 200");
  }
  Result chat(const std::string& lines, const std::string& flags, int ranks = 1) const {
    write("lines", lines);
    Process process(Words{"sh", "-c", R"(cat "$0" | env "$@")", path("lines")} +
                    command("chat " + flags, ranks));
    const int status = process.wait();
    return {status, process.output(), process.errors()};
  }
};

TEST_F(Chatting, KeepsTheConversationOfLinesFromAPipe) {
  learn();
  const std::string first = "1€, 2#!\x1b[0m\n";
  const std::string tuned = "--adapter_name_or_path run ";
  const Result result = chat("hi\r\n \nhi\n/new\nhi", tuned);
  EXPECT_EQ(result.status, 0) << result.errors;
  EXPECT_EQ(result.output, first + "again\n" + first);
  EXPECT_EQ(chat(R"("h\u0069")", tuned + "--system FR --sharding full --json", 2).output,
            "{\"ready\":true}\n{\"text\":\"j\"}\n{\"text\":\"a\"}\n{\"answer\":\"ja\"}\n");
  EXPECT_EQ(chat("hi\n", tuned + R"(--stop ["2#?",",\u00202#!"])").output, "1€\n");

  write("rows.jsonl", R"({"messages": [{"role": "user", "content": "hi"}]})");
  const Result cut = succeed("predict --input_file rows.jsonl --logprobs --stop €, " + tuned);
  EXPECT_EQ(cut.json().get<std::string>("prediction"), "1");
  EXPECT_EQ(cut.json().get<Figures>("logprobs").size(), 5);
  EXPECT_THAT(cut.errors, Not(HasSubstr("cut short")));

  const Result full = chat("hi\nhi\n", tuned + "--max_length 24");
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.errors,
              AllOf(HasSubstr("cut short: the context of 24 tokens is full"),
                    HasSubstr("error: the context is full"), HasSubstr("--max_length")));
}

TEST_F(Chatting, AloneTakesItsSettingsFromTheModel) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  std::filesystem::copy(source_path("tests/fixtures/models/llama"), path("own"));
  write("own/generation_config.json", R"({"do_sample": true, "temperature": 2, "top_p": 0.9})");
  const std::string plain = "--max_new_tokens 30 --model_name_or_path models/llama ";
  const std::string own = "--max_new_tokens 30 --model_name_or_path own ";
  const std::string sampled = chat("hi\n", own).output;
  EXPECT_EQ(sampled, chat("hi\n", plain + "--temperature 2 --top_p 0.9 --top_k 50").output);
  EXPECT_NE(sampled, chat("hi\n", own + "--top_k 0").output);
  EXPECT_NE(sampled, chat("hi\n", plain).output);
  EXPECT_EQ(chat("hi\n", own + "--temperature 0").output, chat("hi\n", plain).output);

  write("rows.jsonl", R"({"prompt": "hi"})");
  const std::string predict = "predict --input_file rows.jsonl ";
  EXPECT_EQ(succeed(predict + own).output, succeed(predict + plain).output);

  EXPECT_THAT(refusal("chat --model_name_or_path models/gpt2"), HasSubstr("no chat template"));
  EXPECT_THAT(refusal("chat --model_name_or_path models/flan_t5"), HasSubstr("use `predict`"));
  write("own/generation_config.json", R"({"do_sample": true, "top_p": 7})");
  EXPECT_THAT(refusal("chat " + own), HasSubstr("generation_config.json"));
}

TEST_F(Chatting, AClosedStandardInputIsAnErrorAndNoHang) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  Process process(Words{"sh", "-c", R"(exec timeout 30 env "$@" <&-)", "sh"} +
                  command("chat --model_name_or_path models/llama"));
  EXPECT_EQ(process.wait(), 1);
  EXPECT_THAT(process.errors(), HasSubstr("cannot read standard input"));
}

TEST_F(Chatting, OnATerminalCtrlCStopsAnAnswerAndThenTheChat) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  // It has no end token, and room to go on for minutes.
  std::filesystem::copy(source_path("tests/fixtures/models/llama"), path("endless"));
  Json config = JsonObject::read(path("endless/config.json")).json();
  config.set("max_position_embeddings", 200000);
  config.erase("eos_token_id");
  write("endless/config.json", config.dump());
  write("endless/tokenizer_config.json", "{}");
  write("endless.jinja",
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation "
        "%}{{ m.content }}{% endgeneration %}{% endif %}{% endfor %}");

  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  ASSERT_TRUE(::grantpt(terminal) == 0 && ::unlockpt(terminal) == 0);
  Process process(Words{"sh", "-c", R"(exec env "$@" <"$0" >"$0")", ::ptsname(terminal)} +
                  command("chat --model_name_or_path endless --chat_template endless.jinja "
                          "--temperature 3 --top_k 0 "
                          "--max_length 200000 --hang_timeout 2"));
  std::string screen;
  const auto soon = [&](const std::function<bool()>& condition) {
    return eventually([&] {
             std::array<char, 4096> bytes{};
             screen.append(bytes.data(),
                           std::max<ssize_t>(::read(terminal, bytes.data(), bytes.size()), 0));
             return condition() || process.has_ended();
           }) &&
           condition();
  };
  const auto has_prompted = [&](int times) {
    return soon([&] { return count_occurrences(process.errors(), "\n> ") == times; });
  };
  ASSERT_TRUE(has_prompted(1)) << process.errors();
  ::sleep(3);  // Thinking is no hang.
  ASSERT_EQ(::write(terminal, "hi\n", 3), 3);
  ASSERT_TRUE(soon([&] { return screen.size() > 2000; })) << process.errors();
  ::kill(process.pid(), SIGINT);
  ASSERT_TRUE(has_prompted(2)) << process.errors();
  ::kill(process.pid(), SIGINT);
  EXPECT_EQ(process.wait(), 0) << process.errors();
  ::close(terminal);

  EXPECT_THAT(screen, HasSubstr("\\x1b"));
  const auto is_control = [](uint8_t c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  EXPECT_TRUE(std::ranges::none_of(screen, is_control));
}

}  // namespace
}  // namespace shardtune::test
