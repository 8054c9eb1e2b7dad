// Class weights, several labels in a row, masked tokens, and the ways to judge a result.

#include <sys/stat.h>

#include <cmath>
#include <set>

#include "cli/program.h"

namespace shardtune::test {
namespace {

constexpr std::array kTexts = {"the dog sleeps",           "paris",
                               "this film is good",        "a good dog",
                               "the film sleeps in paris", "is this good"};

class Encoders : public Program {
 protected:
  // A row for each label, which is JSON.
  void write_rows(const std::string& name, const Words& labels) const {
    std::string rows;
    for (size_t i = 0; i < labels.size(); ++i)
      rows += fmt::format(R"({{"text": "{}", "label": {}}})"
                          "\n",
                          kTexts.at(i % kTexts.size()), labels[i]);
    write(name, rows);
  }
  Result train_bert(const std::string& name, const std::string& flags, int ranks = 1) const {
    return train(name, "--model_name_or_path models/bert --max_steps 3 --optim sgd " + flags,
                 ranks);
  }
  // The metrics, and each row's prediction.
  std::pair<Result, std::vector<JsonObject>> judge(const std::string& flags, int ranks = 1) const {
    const Result result = succeed("eval --predictions_file out/p.jsonl " + flags, ranks);
    return {result, lines_in(read_file(path("out/p.jsonl")))};
  }
};

TEST_F(Encoders, AClassOfTwiceTheWeightCountsAsItsRowsTwice) {
  write_rows("once.jsonl", {"0", "1", "2", "1", "1", "2"});
  write("twice.jsonl", read_file(path("once.jsonl")) + R"({"text": "the dog sleeps", "label": 0})");
  train_bert("weighted",
             "--train_file once.jsonl --global_batch_size 6 --class_weights 2,1,1 "
             "--micro_batch_tokens as_given --per_device_train_batch_size 1",
             2);
  train_bert("repeated", "--train_file twice.jsonl --global_batch_size 7");
  EXPECT_LT(distance(logged("weighted", "loss"), logged("repeated", "loss")), kReordered);
  EXPECT_NEAR(succeed("eval --adapter_name_or_path weighted --validation_file once.jsonl")
                  .figure("eval_loss"),
              succeed("eval --adapter_name_or_path repeated --validation_file twice.jsonl")
                  .figure("eval_loss"),
              kReordered);
  EXPECT_LT(distance(logged("weighted", "grad_norm"), logged("repeated", "grad_norm")), kReordered);
}

TEST_F(Encoders, AClassForNearlyEveryRowGetsAWarning) {
  const auto errors_with = [&](int classes) {
    Words labels;
    for (int row = 0; row < 24; ++row) labels.push_back(fmt::format(R"("{} kg")", row % classes));
    write_rows("rows.jsonl", labels);
    return succeed("preview --model_name_or_path models/bert --train_file rows.jsonl").errors;
  };
  EXPECT_THAT(errors_with(24), HasSubstr("24 classes have a single example"));
  EXPECT_THAT(errors_with(12), Not(HasSubstr("single example")));
}

TEST_F(Encoders, BalancedWeightsComeFromTheTrainingRowsAndStayWithTheAdapter) {
  write_rows("rows.jsonl", {"0", "1", "1", "1"});
  write_rows("other.jsonl", {"0", "0", "1"});
  train_bert("run", "--train_file rows.jsonl --class_weights balanced");
  EXPECT_EQ(adapter("run").info->options.at("class_weights"), "2,0.666667");
  const auto loss = [&](const std::string& flags) {
    return succeed("eval --adapter_name_or_path run --validation_file other.jsonl " + flags)
        .figure("eval_loss");
  };
  EXPECT_EQ(loss("--class_weights balanced"), loss(""));
  EXPECT_NE(loss("--class_weights 1,1"), loss(""));

  const std::string start =
      "train run.yaml --model_name_or_path models/bert --train_file rows.jsonl ";
  EXPECT_THAT(refusal(start + "--class_weights 1,2,3"), HasSubstr("3 number(s), for 2 classes"));
  EXPECT_THAT(refusal(start + "--class_weights 1,-2"), HasSubstr("no positive number"));
  EXPECT_THAT(refusal(start + "--class_weights 1,2 --problem_type regression"),
              HasSubstr("no classes"));
}

TEST_F(Encoders, SeveralLabelsMayBeNamesIdsOrFlags) {
  write_rows("names.jsonl", {R"(["a a", "c"])", "[]", R"(["b"])", R"(["c", "b", "a a"])"});
  write_rows("ids.jsonl", {"[0, 2]", "[]", "[1]", "[2, 1, 0]"});
  write_rows("flags.jsonl", {"[1.0, 0.0, 1.0]", "[0, 0, 0]", "[false, true, false]", "[1, 1, 1]"});
  write("table.csv",
        "text,labels\nthe dog sleeps,\"['a a', 'c']\"\nparis,\nthis film is good,b\n"
        "a good dog,\"c, b,a a\"\n");
  for (const std::string rows : {"names.jsonl", "ids.jsonl", "flags.jsonl",
                                 "table.csv --problem_type multi_label_classification"}) {
    const std::string shown =
        succeed("preview --json --model_name_or_path models/bert --train_file " + rows).output;
    std::vector<Figures> labels;
    for (const JsonObject& line : lines_in(shown)) labels.push_back(line.get<Figures>("labels"));
    EXPECT_EQ(labels, (std::vector<Figures>{{1, 0, 1}, {0, 0, 0}, {0, 1, 0}, {1, 1, 1}})) << rows;
  }
  for (const auto& [labels, message] :
       std::map<Words, std::string>{{{"[0, 1]", "[1]", "[0]"}, "could be ids or flags"},
                                    {{"[0, 1, 1]", "[1, 0]"}, "line 2: its two labels"},
                                    {{"[0, 1, 1]", "[1, 0, 0, 1]"}, "3 flags, for 4 classes"},
                                    {{"[0.5, 0, 1]", "[0, 0, 1]"}, "0.5"}}) {
    write_rows("bad.jsonl", labels);
    EXPECT_THAT(refusal("preview --model_name_or_path models/bert --task sequence_classification "
                        "--train_file bad.jsonl"),
                HasSubstr(message));
  }
}

TEST_F(Encoders, SeveralLabelsAreScoredAsTheirPredictionsSay) {
  write_rows("rows.jsonl",
             {R"(["a", "c"])", "[]", R"(["b"])", R"(["c", "b"])", R"(["a"])", R"(["c"])"});
  train_bert("run", "--train_file rows.jsonl --class_weights 3,1,2 --optim adamw --max_steps 8");
  succeed("merge --adapter_name_or_path run --to merged --dtype fp32");
  const auto [result, lines] = judge("--adapter_name_or_path run --validation_file rows.jsonl", 2);
  double loss = 0;
  double both = 0;
  double mentions = 0;
  double exact = 0;
  for (const JsonObject& line : lines) {
    const auto truth = line.get<Words>("reference");
    const auto chosen = line.get<Words>("prediction");
    for (const auto& [name, weight] : {std::pair{"a", 3}, {"b", 1}, {"c", 2}}) {
      const auto chance = line.get<JsonObject>("probabilities").get<double>(name);
      const bool is_true = std::ranges::count(truth, name) > 0;
      EXPECT_EQ(std::ranges::count(chosen, name), chance > 0.5 ? 1 : 0);
      loss -= (is_true ? weight * std::log(chance) : std::log(1 - chance)) / 18;
      both += is_true && chance > 0.5 ? 1 : 0;
    }
    mentions += static_cast<double>(truth.size() + chosen.size());
    exact += truth == chosen ? 1 : 0;
  }
  EXPECT_NEAR(result.figure("eval_loss"), loss, 1e-5);
  EXPECT_DOUBLE_EQ(result.figure("eval_f1_micro"), 2 * both / mentions);
  EXPECT_DOUBLE_EQ(result.figure("eval_accuracy"), exact / 6);
  EXPECT_NEAR(
      succeed("eval --model_name_or_path merged --validation_file rows.jsonl").figure("eval_loss"),
      loss, kReordered);
  write("new.jsonl", R"({"text": "paris"})");
  EXPECT_TRUE(succeed("predict --adapter_name_or_path run --input_file new.jsonl")
                  .json()
                  .holds<Words>("prediction"));
}

TEST_F(Encoders, TheReportScoresEachClassAsTheSplitsPredictionsDo) {
  Words labels;
  for (int i = 0; i < 30; ++i)
    labels.emplace_back(std::array{R"("<x>")", R"("y")", R"("z")", R"("y")"}.at(i % 4));
  write_rows("rows.jsonl", labels);
  train_bert("run", "--train_file rows.jsonl --validation_split 0.4 --optim adamw --max_steps 6");
  const Words names = {"<x>", "y", "z"};
  std::vector confusion(3, std::vector<int64_t>(3));
  const std::vector<JsonObject> lines = judge("run/config.yaml --adapter_name_or_path run").second;
  for (const JsonObject& line : lines) {
    const auto reference = line.get<std::string>("reference");
    EXPECT_EQ(Json(reference).dump(), labels.at(line.get<int64_t>("index")));
    ++confusion[std::ranges::find(names, reference) - names.begin()]
               [std::ranges::find(names, line.get<std::string>("prediction")) - names.begin()];
  }
  const auto scores = JsonObject::read(path("run/class-scores/step-000006.json"));
  EXPECT_EQ(scores.get<Json>("confusion").dump(), Json(confusion).dump());
  const JsonObject y = scores.get<std::vector<JsonObject>>("classes").at(1);
  EXPECT_EQ(y.get<int64_t>("support"), confusion[1][0] + confusion[1][1] + confusion[1][2]);
  EXPECT_DOUBLE_EQ(y.get<double>("recall") * y.get<double>("support"), confusion[1][1]);
  EXPECT_THAT(read_file(path("run/report.html")),
              AllOf(HasSubstr("Classes, at step 6"), HasSubstr(R"(class="confusion")"),
                    HasSubstr("&#60;x&#62;"), Not(HasSubstr("<x>"))));
}

TEST_F(Encoders, GeneratedAnswersStandBesideTheirReferences) {
  write("asked.jsonl", R"({"id": "q", "prompt": "The dog", "completion": " sleeps"})");
  for (const std::string model : {"llama", "flan_t5"}) {
    const std::string flags = "--max_new_tokens 4 --model_name_or_path models/" + model;
    const JsonObject line = judge(flags + " --validation_file asked.jsonl").second.at(0);
    EXPECT_EQ(line.get<std::string>("id"), "q");
    EXPECT_THAT(line.get<std::string>("reference"), testing::EndsWith("sleeps"));
    EXPECT_EQ(
        line.get<std::string>("prediction"),
        succeed("predict --input_file asked.jsonl " + flags).json().get<std::string>("prediction"));
  }
  EXPECT_THAT(refusal("eval run.yaml --validation_file asked.jsonl --predictions_file asked.jsonl"),
              HasSubstr("holds the rows"));
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal("eval run.yaml --validation_file asked.jsonl --predictions_file pipe"),
              HasSubstr("a device or a stream"));
  write("pairs.jsonl", R"({"prompt": "The", "chosen": " dog", "rejected": " film"})");
  EXPECT_THAT(
      refusal("eval run.yaml --objective dpo --validation_file pairs.jsonl --predictions_file p"),
      HasSubstr("use `predict`"));
}

class MaskedTokens : public Encoders {
 protected:
  static constexpr int64_t kMask = 32;
  static constexpr const char* kRun =
      "--model_name_or_path models/esm --task masked_lm --train_file proteins.fasta ";

  MaskedTokens() {
    std::string fasta;
    for (int row = 0; row < 100; ++row) {
      fasta += fmt::format(">p{}\n", row);
      for (int at = 0; at < 40; ++at)
        fasta += "ACDEFGHIKLMNPQRSTVWY"[(at * (row % 19 + 1) + row / 19) % 20];
      fasta += "\n";
    }
    write("proteins.fasta", fasta);
  }
};

TEST_F(MaskedTokens, AreChosenAndHiddenAsInBert) {
  double hidden = 0;
  double kept = 0;
  std::set<size_t> places;
  for (const JsonObject& line :
       lines_in(succeed(std::string("preview --json --mlm_probability 0.25 ") + kRun).output)) {
    const auto ids = line.get<std::vector<int64_t>>("input_ids");
    const auto labels = line.get<std::vector<int64_t>>("labels");
    EXPECT_EQ(std::ranges::count(labels, -100), 42 - 10);
    for (size_t at = 0; at < ids.size(); ++at) {
      EXPECT_TRUE(labels[at] != -100 || ids[at] != kMask);
      if (labels[at] == -100) continue;
      places.insert(at);
      hidden += ids[at] == kMask ? 1 : 0;
      kept += ids[at] == labels[at] ? 1 : 0;
    }
  }
  // Three deviations of 1,000 draws.
  EXPECT_NEAR(hidden / 1000, 0.8, 0.04);
  EXPECT_NEAR(kept / 1000, 0.1, 0.03);
  EXPECT_EQ(places.size(), 40);
  EXPECT_FALSE(places.contains(0) || places.contains(41));
}

TEST_F(MaskedTokens, AreNewInEachStepAndTheSameOnAnyRanksOrAfterAResume) {
  const std::string flags =
      std::string(kRun) +
      "--max_samples 4 --global_batch_size 4 --max_steps 4 --save_steps 2 --optim sgd ";
  train("still", flags +
                     "--learning_rate 1e-12 --validation_file proteins.fasta --eval_steps 2 "
                     "--eval_strategy steps");
  const Figures losses = logged("still", "loss");
  EXPECT_GT(std::abs(losses.at(0) - losses.at(1)), 1e-3);
  EXPECT_NEAR(logged("still", "eval_loss").at(0), logged("still", "eval_loss").at(1), 1e-6);

  train("one", flags);
  train("three", flags, 3);
  EXPECT_LT(distance(adapter("one"), adapter("three")), kReordered);
  interrupt("one", 2, "resumed");
  train("resumed", flags);
  EXPECT_LE(distance(adapter("one"), adapter("resumed")), exactly());
}

TEST_F(MaskedTokens, AreFilledInAndTheMergedModelStartsAClassifier) {
  train("run", std::string(kRun) + "--max_steps 3");
  const auto [result, lines] = judge("--adapter_name_or_path run --validation_file proteins.fasta");
  double correct = 0;
  for (const JsonObject& line : lines) {
    for (size_t at = 0; at < 6; ++at)
      correct +=
          line.get<Words>("prediction").at(at) == line.get<Words>("reference").at(at) ? 1 : 0;
  }
  EXPECT_DOUBLE_EQ(result.figure("eval_token_accuracy"), correct / 600);

  write("asked.jsonl", R"({"sequence": "AC<mask>EF<mask>"})");
  const std::string predict = "predict --input_file asked.jsonl ";
  const Result filled = succeed(predict + "--adapter_name_or_path run");
  EXPECT_EQ(filled.json().get<Words>("prediction").size(), 2);
  succeed("merge --adapter_name_or_path run --to merged --dtype fp32");
  EXPECT_EQ(succeed(predict + "--model_name_or_path merged").output, filled.output);
  EXPECT_THAT(refusal("predict --adapter_name_or_path run --input_file proteins.fasta"),
              HasSubstr("no mask token"));

  write("labelled.jsonl", R"({"sequence": "ACD", "label": 0})"
                          "\n"
                          R"({"sequence": "EFG", "label": 1})");
  train("classifier", "--model_name_or_path merged --train_file labelled.jsonl");
  EXPECT_EQ(adapter("classifier").info->task, "sequence_classification");
}

}  // namespace
}  // namespace shardtune::test
