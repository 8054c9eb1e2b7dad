// DoRA, LoRA on embeddings, and added tokens, as a user meets them. tests/models checks their
// gradients against PEFT's.

#include <array>
#include <numbers>

#include "cli/program.h"
#include "io/weights/weight_store.h"
#include "text/tokenizer.h"

namespace shardtune::test {
namespace {

constexpr const char* kDora = "--use_dora true ";
constexpr const char* kOnEmbedding = "--lora_target_modules embed_tokens,v_proj --lora_r 5 ";
constexpr const char* kTokens = "--added_tokens <a>,<b>,o ";

class Adapters : public Program {
 protected:
  Adapters() {
    std::string rows;
    std::string pairs;
    for (const char* text : {"The dog <a> sleeps", "<b> Paris <a>", "This film is good <b>",
                             "A dog", "<a><a><b>", "Good film <a> of Paris", "The <b> sleeps"}) {
      rows += Json{{"text", text}}.dump() + "\n";
      pairs += Json{{"prompt", "The "}, {"chosen", text}, {"rejected", "<b> no"}}.dump() + "\n";
    }
    write("texts.jsonl", rows);
    write("pairs.jsonl", pairs);
  }

  Result train_on_texts(const std::string& name, const std::string& flags, int ranks = 1) const {
    return train(name, "--train_file texts.jsonl --global_batch_size 4 " + flags, ranks);
  }
  double loss_of(const std::string& flags) const {
    return succeed("eval --validation_file texts.jsonl " + flags).figure("eval_loss");
  }
  std::vector<float> tensor(const std::string& run, const std::string& name) const {
    const PeftAdapter trained = adapter(run);
    const NamedTensor* found = find_tensor(trained.tensors, name);
    if (found == nullptr) fail("the adapter has no {}", name);
    return found->floats();
  }
};

class EachAdapter : public Adapters, public testing::WithParamInterface<std::string> {};

TEST_P(EachAdapter, IsTheSameOnAnyRanksWithAnyPlanAndAfterAResume) {
  const std::string flags = GetParam() + "--max_steps 4 --save_steps 2 --optim sgd ";
  train_on_texts("one", flags);
  train_on_texts("many", flags + "--sharding full --gradient_checkpointing true", 3);
  EXPECT_LT(distance(adapter("one"), adapter("many")), kReordered);
  interrupt("one", 2, "resumed");
  train_on_texts("resumed", flags);
  EXPECT_LE(distance(adapter("one"), adapter("resumed")), exactly());
}

TEST_P(EachAdapter, LearnsAndScoresTheSameWhenMerged) {
  train_on_texts("run",
                 GetParam() + "--max_steps 6 --validation_file texts.jsonl --eval_on_start true");
  const Figures losses = logged("run", "eval_loss");
  EXPECT_LT(losses.back(), losses.front() - 0.05);
  EXPECT_NEAR(loss_of("--adapter_name_or_path run"), losses.back(), kReordered);
  succeed("merge --adapter_name_or_path run --to merged --dtype fp32");
  EXPECT_NEAR(loss_of("--model_name_or_path merged"), losses.back(), kReordered);
  EXPECT_THAT(refusal("export --checkpoint run --format gguf --to a.gguf"), HasSubstr("use merge"));
}

TEST_P(EachAdapter, StartsAsItsReferenceEvenWhenSharded) {
  train("run",
        GetParam() + "--objective dpo --train_file pairs.jsonl --max_steps 2 --sharding full", 2);
  EXPECT_NEAR(logged("run", "loss").at(0), std::numbers::ln2, 1e-6);
  EXPECT_GT(std::abs(logged("run", "loss").at(1) - std::numbers::ln2), 1e-5);
}

constexpr std::array kNames = {"dora", "dora_with_dropout", "embedding", "tokens"};
INSTANTIATE_TEST_SUITE_P(Kinds, EachAdapter,
                         testing::Values(kDora, std::string(kDora) + "--lora_dropout 0.2 ",
                                         kOnEmbedding, kTokens),
                         [](const auto& info) { return kNames.at(info.index); });

TEST_F(Adapters, ANewOneAddsNothing) {
  const double base = loss_of("--model_name_or_path models/llama");
  for (const std::string flags : {kDora, kOnEmbedding}) {
    train_on_texts("run", flags +
                              "--validation_file texts.jsonl --eval_on_start true --max_steps 1 "
                              "--resume_from_checkpoint none --overwrite_output_dir true");
    EXPECT_NEAR(logged("run", "eval_loss").front(), base, 1e-5) << flags;
  }
}

// Each row still has its own length then, so the two products must add up to LoRA's one.
TEST_F(Adapters, WithDropoutDorasFirstStepIsLoras) {
  const std::string flags = "--lora_dropout 0.3 --max_steps 1 --optim sgd --max_grad_norm 0 ";
  train_on_texts("lora", flags);
  train_on_texts("dora", flags + kDora);
  EXPECT_LT(distance(logged("lora", "loss"), logged("dora", "loss")), kReordered);
  PeftAdapter dora = adapter("dora");
  EXPECT_GT(
      std::erase_if(dora.tensors, [](const NamedTensor& one) { return one.shape.size() == 1; }), 0);
  EXPECT_LT(distance(adapter("lora"), dora), kReordered);
}

TEST_F(Adapters, NewTokensStartFromTheMeanAndKnownOnesFromTheirOwnRows) {
  train_on_texts("run", std::string(kTokens) + "--max_steps 1 --learning_rate 1e-12");
  const Tokenizer base = Tokenizer::open(path("models/llama"));
  const Tokenizer grown = Tokenizer::open(path("run/adapter"));
  EXPECT_EQ(grown.size(), base.size() + 2);
  EXPECT_EQ(grown.encode("<b>", Specials::Without), std::vector{base.size() + 1});
  EXPECT_EQ(grown.encode("dog", Specials::With), base.encode("dog", Specials::With));

  const WeightStore store(path("models/llama"));
  for (const std::string module : {"model.embed_tokens", "lm_head"}) {
    const std::vector<float> table = store.read_floats(*store.find(module + ".weight"));
    const std::vector<float> rows = tensor("run", module + ".token_adapter.trainable_tokens_delta");
    const size_t width = rows.size() / 3;
    for (size_t col = 0; col < width; ++col) {
      double sum = 0;
      for (int32_t id = 0; id < base.size(); ++id) sum += table[id * width + col];
      // The table is stored in bf16.
      EXPECT_NEAR(rows[col], sum / base.size(), std::abs(sum / base.size()) / 128) << module;
      EXPECT_NEAR(rows[2 * width + col], table[base.find("o").value() * width + col], 1e-9);
    }
  }
}

TEST_F(Adapters, ATiedHeadSharesTheRowsAndStaysTied) {
  train_on_texts("run", "--model_name_or_path models/gpt2 --added_tokens <a> --max_steps 2");
  EXPECT_EQ(adapter("run").config.trainable_token_indices.size(), 1);
  succeed("merge --adapter_name_or_path run --to merged --dtype fp32");
  EXPECT_EQ(WeightStore(path("merged")).find("lm_head.weight"), nullptr);
  EXPECT_NEAR(loss_of("--model_name_or_path merged"), loss_of("--adapter_name_or_path run"),
              kReordered);
}

TEST_F(Adapters, ATemplatesMissingMarkersBecomeTokens) {
  write(
      "chat.jsonl",
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Paris"}]})");
  const std::string chat = "--train_file chat.jsonl --chat_template llama3 --max_steps 2 ";
  EXPECT_THAT(train("run", chat).errors, HasSubstr("adding the tokens <|start_header_id|>"));
  const Tokenizer tokenizer = Tokenizer::open(path("run/adapter"));
  const int32_t end = tokenizer.find("<|eot_id|>").value();
  EXPECT_TRUE(tokenizer.is_special(end));
  EXPECT_TRUE(adapter("run").config.trained_tokens().contains(end));
  EXPECT_THAT(
      succeed("preview run.yaml --json --train_file chat.jsonl --chat_template llama3").output,
      HasSubstr(fmt::format("{}]}}", end)));
  succeed("train run/config.yaml");

  EXPECT_THAT(train("whole", chat + "--modules_to_save embed_tokens").errors,
              HasSubstr("so they are plain text"));
}

TEST_F(Adapters, MarkersAreLeftOutIfNoRowHoldsThemOrTheOptionsSaySo) {
  train_on_texts("texts", "--chat_template llama3 --max_steps 2");
  train_on_texts("plain", "--max_steps 2");
  EXPECT_LE(distance(adapter("texts"), adapter("plain")), exactly());
  EXPECT_FALSE(adapter("texts").has_vocabulary());
  train("declined",
        "--train_file pairs.jsonl --objective orpo --prompt_format chat --chat_template llama3 "
        "--added_tokens none --max_steps 1");
  EXPECT_TRUE(adapter("declined").config.trained_tokens().empty());
  EXPECT_THAT(train_on_texts("idle", "--added_tokens <a>,<z> --max_steps 1").errors,
              HasSubstr("no training row holds <z>"));
}

TEST_F(Adapters, AnotherObjectiveTakesOverTheTokensAndAReferenceMustShareThem) {
  train_on_texts("sft", "--added_tokens <a>,<b> --max_steps 1");
  const std::string pairs = "--train_file pairs.jsonl --max_steps 1 ";
  train("reward", pairs + "--objective reward --adapter_name_or_path sft");
  EXPECT_EQ(adapter("reward").config.trained_tokens(), adapter("sft").config.trained_tokens());
  train("dpo", pairs + "--objective dpo --ref_adapter sft --added_tokens <a>,<b>");
  for (const char* tokens : {"none", "<b>,<a>"}) {
    EXPECT_THAT(refusal("train run.yaml --objective dpo --ref_adapter sft " + pairs +
                        "--added_tokens " + tokens),
                HasSubstr("in the same order"));
  }
}

TEST_F(Adapters, ATiedHeadsRowsMayBeSavedTwiceButNotDiffer) {
  train_on_texts("run", "--model_name_or_path models/gpt2 --added_tokens <a> --max_steps 1");
  PeftAdapter twice = adapter("run");
  twice.tensors.push_back(
      *find_tensor(twice.tensors, "transformer.wte.token_adapter.trainable_tokens_delta"));
  twice.tensors.back().name = "lm_head.token_adapter.trainable_tokens_delta";
  write_adapter(path("twice"), twice);
  EXPECT_NEAR(loss_of("--adapter_name_or_path twice"), loss_of("--adapter_name_or_path run"),
              exactly());
  twice.tensors.back().bytes[0] ^= std::byte{1};
  write_adapter(path("twice"), twice);
  EXPECT_THAT(refusal("eval --validation_file texts.jsonl --adapter_name_or_path twice"),
              HasSubstr("no place"));
}

TEST_F(Adapters, TrainingGoesOnFromAnAdapterWithOrWithoutRowsOfItsOwn) {
  train_on_texts("plain", "--max_steps 2");
  train_on_texts("grown", "--max_steps 2 --adapter_name_or_path plain --added_tokens <a>");
  train_on_texts("more", "--max_steps 1 --adapter_name_or_path grown --learning_rate 1e-12");
  EXPECT_LT(distance(adapter("grown"), adapter("more")), 1e-6);
  EXPECT_THAT(refusal("train run.yaml --adapter_name_or_path grown --added_tokens <b>"),
              HasSubstr("can take no more"));
}

TEST_F(Adapters, WhatPeftCouldNotLoadIsRefused) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"--model_name_or_path models/mixtral --use_dora true", "DoRA goes on no experts"},
           {"--use_dora true --lora_target_modules lm_head", "DoRA goes on no"},
           {"--added_tokens <a> --lora_target_modules embed_tokens", "both LoRA and added tokens"},
           {"--added_tokens <a> --modules_to_save lm_head", "both the embedding and the head"},
           {"--added_tokens é", "another piece of text"},
           {"--added_tokens <a>,<a>", "twice"}}) {
    EXPECT_THAT(refusal("train run.yaml " + flags), HasSubstr(message)) << flags;
  }
  train("attention",
        "--model_name_or_path models/mixtral --use_dora true --lora_target_modules q_proj");
}

}  // namespace
}  // namespace shardtune::test
