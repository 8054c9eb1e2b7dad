// Every family and task, through everything that the shared passes give it.

#include <algorithm>
#include <cmath>

#include "cli/program.h"
#include "core/text.h"
#include "support/sound.h"

namespace shardtune::test {
namespace {

struct Family {
  std::string model;
  std::string task;
  std::string metric;
  std::string flags;
};

void PrintTo(const Family& family, std::ostream* stream) {
  *stream << family.model << ' ' << family.task;
}

std::string row_for(const Family& family, int index) {
  Words ids(3 + 5 * index);
  Words classes(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = std::to_string(4 + (7 * i + index) % 25);
    classes[i] = std::to_string((i + index) % 3);
  }
  if (family.task == "speech")
    return fmt::format(R"({{"file_name": "{}.wav", "transcription": "tone {}"}})", index,
                       ids.back());
  std::string labels =
      fmt::format(R"("labels": [{}])", join(family.task == "causal_lm" ? ids : classes));
  if (family.task == "seq2seq")
    labels = fmt::format(R"("labels": [{}, {}, 9])", ids.back(), ids.front());
  if (family.task == "sequence_classification") {
    labels = family.metric == "eval_spearman"
                 ? fmt::format(R"("label": 0.{}5)", index)
                 : fmt::format(R"("label": "{}")", index % 2 == 0 ? "even" : "odd");
  }
  return fmt::format(R"({{"input_ids": [{}], {}}})", join(ids), labels);
}

class Families : public Program, public testing::WithParamInterface<Family> {};

TEST_P(Families, TrainQuantizedRecomputedShardedAndResumedAsPlainAndExport) {
  const Family& family = GetParam();
  std::string rows;
  for (int index = 0; index < 3; ++index) {
    rows += row_for(family, index) + "\n";
    if (family.task == "speech")
      write(fmt::format("{}.wav", index), wav_of({{300.0 + 500 * index, 1}}));
  }
  write("train.jsonl", rows);
  const std::string common = fmt::format(
      "--model_name_or_path models/{} --task {} --quantization nf4 --global_batch_size 3 "
      "--max_steps 3 "
      "--save_steps 1 --lora_dropout 0.1 --validation_file train.jsonl --eval_steps 3 "
      "--max_new_tokens 4 {} ",
      family.model, family.task, family.flags);
  train("plain", common + "--gradient_checkpointing false --cuda_graphs false");

  interrupt("plain", 1, "split");
  train("split", common + "--gradient_checkpointing --sharding full --micro_batch_tokens 1", 2);
  EXPECT_LT(distance(adapter("split"), adapter("plain")), kReordered);
  for (const std::string& key : {std::string("loss"), std::string("eval_loss"), family.metric}) {
    EXPECT_LT(distance(logged("split", key), logged("plain", key)), kReordered) << key;
  }

  succeed("export --checkpoint split/checkpoints/step-000003.h5 --to exported");
  EXPECT_EQ(distance(read_adapter(path("exported")), adapter("split")), 0);
  const Result reloaded = succeed(
      "eval --adapter_name_or_path exported --validation_file train.jsonl --max_new_tokens 4");
  EXPECT_LT(distance({reloaded.figure("eval_loss")}, logged("plain", "eval_loss")), kReordered);

  // From B = 0, one recomputed step must reach every adapter.
  train("first", common + "--gradient_checkpointing --max_steps 1");
  for (const NamedTensor& tensor : adapter("first").tensors) {
    EXPECT_TRUE(std::ranges::any_of(tensor.floats(), [](float value) { return value != 0; }))
        << tensor.name;
  }
}

INSTANTIATE_TEST_SUITE_P(
    All, Families,
    testing::ValuesIn(std::vector<Family>{
        {"llama", "causal_lm", "eval_perplexity"},
        {"mistral", "causal_lm", "eval_perplexity"},
        {"qwen2", "causal_lm", "eval_perplexity"},
        {"qwen3", "causal_lm", "eval_perplexity"},
        {"granite", "causal_lm", "eval_perplexity"},
        {"smollm3", "causal_lm", "eval_perplexity"},
        {"gemma3_text", "causal_lm", "eval_perplexity"},
        {"gemma3", "sequence_classification", "eval_f1"},
        {"gemma2", "causal_lm", "eval_perplexity"},
        {"gemma4", "causal_lm", "eval_perplexity"},
        {"gemma4_experts", "causal_lm", "eval_perplexity"},
        {"mixtral", "causal_lm", "eval_perplexity", "--router_aux_loss_coef 0.1"},
        {"qwen3_moe", "causal_lm", "eval_perplexity"},
        {"granitemoe", "causal_lm", "eval_perplexity"},
        {"gpt_oss", "causal_lm", "eval_perplexity"},
        {"qwen3_5", "causal_lm", "eval_perplexity"},
        {"qwen3_5_moe_text", "causal_lm", "eval_perplexity"},
        {"mistral3", "causal_lm", "eval_perplexity"},
        {"phi3", "causal_lm", "eval_perplexity"},
        {"modernbert", "sequence_classification", "eval_f1"},
        {"bert", "sequence_classification", "eval_f1"},
        {"roberta", "token_classification", "eval_accuracy"},
        {"open_llama", "causal_lm", "eval_perplexity"},
        {"gpt2", "causal_lm", "eval_perplexity"},
        {"gpt_neo", "causal_lm", "eval_perplexity"},
        {"opt", "causal_lm", "eval_perplexity"},
        {"opt_post_norm", "sequence_classification", "eval_auc"},
        {"llama", "sequence_classification", "eval_f1"},
        {"gpt2", "token_classification", "eval_accuracy"},
        {"esm", "sequence_classification", "eval_spearman"},
        {"esm", "token_classification", "eval_mcc"},
        {"t5", "seq2seq", "eval_token_accuracy"},
        {"flan_t5", "seq2seq", "eval_rouge_l"},
        {"whisper_30s", "speech", "eval_cer", "--language en --speech_task translate"}}),
    [](const auto& info) { return info.param.model + "_" + info.param.task; });

}  // namespace
}  // namespace shardtune::test
