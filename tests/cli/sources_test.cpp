// Rows from the hub, and from several sources at once.

#include <algorithm>

#include "cli/program.h"
#include "core/text.h"
#include "support/mock_hub.h"

namespace shardtune::test {
namespace {

// Row i has i + 2 tokens, which tells it from the others.
std::string numbered_rows(int first, int end) {
  std::vector<int> lengths;
  for (int row = first; row < end; ++row) lengths.push_back(row + 2);
  return token_rows(lengths);
}

class HubDataset : public Program {
 protected:
  void SetUp() override {
    write("hub.yaml",
          "model_name_or_path: models/llama\ndataset_name: org/rows\nlogging_steps: 1\n");
    hub.edit([](auto& contents) {
      contents.files = {{"README.md", "# Rows"},
                        {"data/train-00000-of-00002.jsonl", numbered_rows(0, 6)},
                        {"data/train-00001-of-00002.jsonl", numbered_rows(6, 10)},
                        {"data/test-00000-of-00001.jsonl", numbered_rows(10, 12)},
                        {"notes.pdf", "-"}};
    });
  }

  Result online(const std::string& line, int ranks = 1) const {
    Words words = command(line, ranks);
    std::ranges::replace(words, "HF_HUB_OFFLINE=1", "HF_HUB_OFFLINE=0");
    Process process(Words{"HF_ENDPOINT=" + hub.url(), "HF_TOKEN=", "no_proxy=127.0.0.1"} + words);
    const int status = process.wait();
    return {status, process.output(), process.errors()};
  }

  std::vector<int64_t> rows_of(const std::string& split) const {
    const Result result = online("preview hub.yaml --json --dataset_train_split " + split);
    EXPECT_EQ(result.status, 0) << result.errors;
    std::vector<int64_t> rows;
    for (const std::string& line : split_words(result.output, '\n'))
      rows.push_back(
          std::ssize(JsonObject::parse(line, "").get<std::vector<int64_t>>("input_ids")) - 2);
    return rows;
  }

  Words downloads() {
    Words names;
    for (const MockHub::Request& request : hub.take_requests()) {
      if (request.gets(".jsonl")) names.push_back(Path(request.path).filename());
    }
    return names;
  }

  MockHub hub;
};

TEST_F(HubDataset, ASliceFetchesOnlyItsFilesAndCountsAsDatasetsDoes) {
  EXPECT_THAT(rows_of("train[1:3]"), ElementsAre(1, 2));
  EXPECT_THAT(downloads(), ElementsAre("train-00000-of-00002.jsonl"));
  EXPECT_THAT(rows_of("train[5:8]"), ElementsAre(5, 6, 7));
  EXPECT_THAT(rows_of("train[-2:]+test"), ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(rows_of("train[25%:35%]"), ElementsAre(2, 3)) << "halves go to even";
  EXPECT_THAT(rows_of("train[7:100]"), ElementsAre(7, 8, 9));
  EXPECT_EQ(rows_of("all").size(), 12U);
  EXPECT_THAT(online("preview hub.yaml --dataset_train_split dev").errors,
              HasSubstr("it has train, test"));
  EXPECT_THAT(online("preview hub.yaml --dataset_train_split train[3]").errors,
              HasSubstr("is no split"));
  EXPECT_THAT(online("preview hub.yaml --dataset_train_split train[50:]").errors,
              HasSubstr("has no rows"));
}

TEST_F(HubDataset, ItsCardNamesAClassifiersClasses) {
  hub.edit([](auto& contents) {
    contents.files = {{"README.md",
                       "---\ndataset_info:\n  features:\n  - name: label\n    dtype:\n"
                       "      class_label:\n        names: [sad, calm, glad]\n---\n"},
                      {"train.jsonl", R"({"input_ids": [5, 6], "label": 1})"}};
  });
  const std::string line = "preview hub.yaml --task sequence_classification";
  EXPECT_THAT(online(line).output, HasSubstr("calm"));
  EXPECT_THAT(online(line + " --class_names no,yes").output, HasSubstr("yes"));
}

TEST_F(HubDataset, PrepareReadiesAnOfflineJob) {
  EXPECT_THAT(refusal("train hub.yaml"), HasSubstr("shardtune prepare"));
  write("hub.yaml", read_file(path("hub.yaml")) + "eval_strategy: epoch\n");
  EXPECT_EQ(online("prepare hub.yaml").status, 0);
  succeed("train hub.yaml --output_dir run", 2);
  write("test.jsonl", numbered_rows(10, 12));
  const std::string eval = "eval --adapter_name_or_path run ";
  const double loss = succeed(eval + "--validation_file test.jsonl").figure("eval_loss");
  EXPECT_NEAR(logged("run", "eval_loss").back(), loss, 1e-5);
  EXPECT_NEAR(succeed(eval + "--dataset_name org/rows").figure("eval_loss"), loss, 1e-6);
  EXPECT_THAT(read_file(path("run/adapter/README.md")), HasSubstr("org/rows"));
}

TEST_F(HubDataset, AResumeKeepsTheCommitThatTheRunStartedOn) {
  const std::string line = "train hub.yaml --save_steps 1 --output_dir ";
  ASSERT_EQ(online(line + "whole").status, 0);
  EXPECT_THAT(read_file(path("whole/config.yaml")),
              HasSubstr("dataset_revision: " + std::string(40, 'a')));
  hub.edit([](auto& contents) {
    contents.commit = std::string(40, 'b');
    contents.files["data/train-00000-of-00002.jsonl"] = numbered_rows(20, 21);
  });
  EXPECT_THAT(rows_of("train[:1]"), ElementsAre(20));
  interrupt("whole", 1, "resumed");
  ASSERT_EQ(online(line + "resumed").status, 0);
  EXPECT_LE(distance(adapter("resumed"), adapter("whole")), exactly());
}

TEST_F(HubDataset, AGateIsExplainedAndARateLimitWaitedOut) {
  hub.edit([](auto& contents) {
    contents.tamper = [](const auto& request, auto& reply) {
      if (contains(request.path, "/resolve/")) reply = {401, {{"X-Error-Code", "GatedRepo"}}};
    };
  });
  EXPECT_THAT(
      online("preview hub.yaml").errors,
      HasSubstr("the dataset is gated. Accept its terms at " + hub.url() + "/datasets/org/rows"));
  hub.edit([](auto& contents) {
    contents.commit = std::string(40, 'b');
    contents.tamper = [refused = false](const auto& request, auto& reply) mutable {
      if (contains(request.path, "cursor=") && !std::exchange(refused, true))
        reply = {429, {{"RateLimit", R"("api";r=0;t=1)"}}};
    };
  });
  EXPECT_EQ(rows_of("all").size(), 12U);
}

TEST_F(HubDataset, OtherTrainersFilesMayNameOne) {
  write("hub.yaml",
        "base_model: models/llama\nadapter: qlora\ndatasets:\n- path: org/rows\n  split: test\n");
  EXPECT_EQ(split_words(online("preview hub.yaml --json").output, '\n').size(), 2U);
  EXPECT_THAT(refusal("train run.yaml --dataset_config en"), HasSubstr("dataset_name is not set"));
}

class Mixing : public Program {
 protected:
  void SetUp() override {
    write("short.jsonl", token_rows({2, 3}));
    write("long.jsonl", numbered_rows(20, 30));
    write("chats.csv", "prompt,completion\nThe film is, good.\n");
  }
};

TEST_F(Mixing, ASourceThatRunsOutStartsAgainAndOneThatDoesNotGoesOn) {
  train("run",
        "--train_file short.jsonl,long.jsonl --train_weights 7,5 --per_device_train_batch_size 1 "
        "--num_train_epochs 2");
  const Figures lengths = logged("run", "computed_tokens");
  ASSERT_EQ(lengths.size(), 24U);
  EXPECT_EQ(std::count_if(lengths.begin(), lengths.begin() + 12, [](double n) { return n < 4; }),
            7);
  EXPECT_EQ(std::ranges::count(lengths, 2), 7);
  for (int length = 22; length < 32; ++length) EXPECT_EQ(std::ranges::count(lengths, length), 1);
}

TEST_F(Mixing, WithoutWeightsItIsOneFileOfAllRows) {
  write("a,b.jsonl", read_file(path("short.jsonl")) + read_file(path("long.jsonl")));
  train("one", "--train_file a,b.jsonl");
  train("two", "--train_file short.jsonl,long.jsonl");
  EXPECT_LE(distance(adapter("two"), adapter("one")), exactly());
  EXPECT_THAT(read_file(path("one/config.yaml")), HasSubstr("train_file: \"a,b.jsonl\""));
}

TEST_F(Mixing, ShapesMayDifferEachIsShownAndAResumeIsExact) {
  write("mix.yaml",
        "model_name_or_path: models/llama\ntrain_file: [chats.csv, long.jsonl]\ntrain_weights: [1, "
        "3]\n");
  const Result preview = succeed("preview mix.yaml --num_examples 1");
  EXPECT_THAT(preview.output,
              AllOf(HasSubstr("=== chats.csv"), HasSubstr("good."), HasSubstr("=== long.jsonl")));
  EXPECT_THAT(preview.errors, testing::ContainsRegex("chats.csv: 1 examples.*25.0% of an epoch"));

  const std::string line =
      "train mix.yaml --packing --max_length 64 --global_batch_size 2 --max_steps 7 --save_steps 1 "
      "--output_dir ";
  succeed(line + "whole");
  interrupt("whole", 3, "resumed");
  EXPECT_THAT(refusal(line + "resumed --train_weights 1,1"), HasSubstr("train_weights"));
  succeed(line + "resumed");
  EXPECT_LE(distance(adapter("resumed"), adapter("whole")), exactly());
  EXPECT_THAT(refusal("train mix.yaml --train_weights 1"), HasSubstr("1 number(s), for 2"));
  EXPECT_THAT(refusal("train mix.yaml --train_weights 1,-1"), HasSubstr("no positive number"));
}

TEST_F(Mixing, ClassesAreThoseOfAllSources) {
  write("a.csv", "text,label\nfine,pos\nmeh,neu\n");
  write("b.jsonl", R"({"text": "awful", "label": "neg"})");
  const std::string flags = " --task sequence_classification --train_file a.csv,b.jsonl";
  train("run", flags);
  EXPECT_THAT(adapter("run").info.value_or(AdapterInfo()).class_names,
              ElementsAre("neg", "neu", "pos"));
  EXPECT_THAT(succeed("preview run.yaml" + flags).errors, HasSubstr("neg (1), neu (1), pos (1)"));
}

class MixedShapes : public Program {};

TEST_F(MixedShapes, AreEvaluatedAsTheyWereTrained) {
  write(
      "chat.jsonl",
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Paris"}]})");
  write("raw.jsonl", R"({"prompt": "The dog", "completion": " sleeps"})");
  const std::string flags = "--train_file chat.jsonl,raw.jsonl --chat_template plain --max_steps 1";
  EXPECT_THAT(train("quiet", flags).errors, Not(HasSubstr("no row uses it")));
  train("run", flags + " --validation_file raw.jsonl");
  EXPECT_NEAR(
      succeed("eval --adapter_name_or_path run --validation_file raw.jsonl").figure("eval_loss"),
      logged("run", "eval_loss").back(), kReordered);
}

}  // namespace
}  // namespace shardtune::test
