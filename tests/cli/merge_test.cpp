// The merged model is the one that was trained.

#include <algorithm>

#include "cli/program.h"
#include "io/weights/weight_store.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

class Merge : public Program {
 protected:
  JsonObject json(const std::string& name) const { return JsonObject::read(path(name)); }

  // Makes `base` and rows.jsonl from one of the cases that PEFT has computed, and returns its
  // record.
  JsonObject set_up_case(const std::string& name) const {
    const std::string folder = "models/cases/" + name;
    JsonObject record = json(folder + "/case.json");
    fs::copy(path("models/" + record.get<std::string>("model")), path("base"));
    if (fs::exists(path(folder + "/config.json"))) {
      write("base/config.json", read_file(path(folder + "/config.json")));
    }
    std::string rows;
    for (const JsonObject& row : record.get<std::vector<JsonObject>>("rows")) {
      const char* key = row.has("label") ? "label" : "labels";
      rows += fmt::format("{{\"input_ids\": {}, \"{}\": {}}}\n", row.text_of("input_ids"), key,
                          row.text_of(key));
    }
    write("rows.jsonl", rows);
    return record;
  }

  void merge_case(const std::string& name, const std::string& flags = "") const {
    succeed(
        fmt::format("merge --model_name_or_path base --adapter_name_or_path models/cases/{} "
                    "--to merged {}",
                    name, flags));
  }

  double merged_loss(const std::string& rows) const {
    return succeed(
               "eval --model_name_or_path merged --max_new_tokens 1 "
               "--validation_file " +
               rows)
        .figure("eval_loss");
  }
};

class MergeOfEachKind : public Merge, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(
    , MergeOfEachKind,
    testing::Values("llama_patterns", "llama_rope_llama3", "llama_rope_llama3_v4", "llama_token",
                    "mistral_whole_modules", "qwen2_lora_on_tied_head", "qwen2_whole_tied_head",
                    "qwen3", "gpt2", "gpt2_token", "gpt_neo", "opt_post_norm", "t5", "flan_t5",
                    "esm_sequence", "esm_regression", "bert_sequence", "xlm_roberta_token",
                    "granite", "gemma3_text_whole_norms", "gemma3", "gemma3_sequence", "mistral3",
                    "idefics3", "phi3", "modernbert_sequence", "gemma2", "gemma4", "gemma4_experts",
                    "mixtral", "mixtral_sequence", "qwen3_moe", "granitemoe", "gpt_oss", "qwen3_5",
                    "qwen3_5_moe"),
    [](const auto& info) { return info.param; });

// An adapter from PEFT says nothing of quantization, so the base is used as it is stored.
TEST_P(MergeOfEachKind, GivesTheLossOfPeftWithTheAdapter) {
  const JsonObject record = set_up_case(GetParam());
  merge_case(GetParam());
  const auto loss = record.get<JsonObject>("plain").get<double>("loss");
  EXPECT_NEAR(merged_loss("rows.jsonl"), loss, 1e-5 * loss);
}

TEST_F(Merge, QuantizesATransposedBaseAsBitsandbytesDoes) {
  const JsonObject record = set_up_case("gpt2");
  merge_case("gpt2", "--quantization nf4 --double_quant " + record.text_of("double_quant"));
  const auto loss = record.get<JsonObject>("nf4").get<double>("loss");
  EXPECT_NEAR(merged_loss("rows.jsonl"), loss, 1e-5 * loss);
}

TEST_F(Merge, GivenTheAdapterAloneReproducesTheRunsValidationLoss) {
  for (const char* quantization : {"nf4", "fp4", "int8"}) {
    train(quantization,
          fmt::format("--validation_file validation.jsonl --quantization {}", quantization));
    fs::remove_all(path("merged"));
    succeed(fmt::format("merge --adapter_name_or_path {}/adapter --to merged", quantization));
    const double loss = logged(quantization, "eval_loss").back();
    EXPECT_NEAR(merged_loss("validation.jsonl"), loss, 1e-5 * loss) << quantization;
  }
}

TEST_F(Merge, UntiesAHeadThatWasTrainedAndNoOther) {
  set_up_case("qwen2");
  write("base/config.json", read_file(path("models/qwen2/config.json")));
  merge_case("qwen2");
  EXPECT_TRUE(json("merged/config.json").get<bool>("tie_word_embeddings"));
  EXPECT_EQ(WeightStore(path("merged")).find("lm_head.weight"), nullptr);
  fs::remove_all(path("merged"));
  merge_case("qwen2_whole_tied_head");
  EXPECT_FALSE(json("merged/config.json").get<bool>("tie_word_embeddings"));
  EXPECT_NE(WeightStore(path("merged")).find("lm_head.weight"), nullptr);
}

TEST_F(Merge, KeepsTheScaleOfAT5HeadThatItUnties) {
  train("run",
        "--model_name_or_path models/t5 --modules_to_save lm_head --max_new_tokens 1 "
        "--validation_file validation.jsonl");
  succeed("merge --adapter_name_or_path run/adapter --to merged");
  EXPECT_FALSE(json("merged/config.json").get<bool>("tie_word_embeddings"));
  const double loss = logged("run", "eval_loss").back();
  EXPECT_NEAR(merged_loss("validation.jsonl"), loss, 1e-5 * loss);
}

TEST_F(Merge, WritesSixteenBitsWithTheTokenizerAndTheTemplateOfTheRun) {
  write("chat.jsonl", R"({"messages": [{"role": "user", "content": "What is the capital?"},)"
                      R"({"role": "assistant", "content": "Paris."}]})");
  const std::string chat_template =
      "{% for m in messages %}{{ m.role }}: {{ m.content }}<pad>{% endfor %}"
      "{% if add_generation_prompt %}assistant:{% endif %}";
  write("own.jinja", chat_template);
  train("run", "--train_file chat.jsonl --chat_template own.jinja");
  const std::string merge = "merge --adapter_name_or_path run/adapter --to ";
  EXPECT_THAT(succeed(merge + "merged --dtype auto").errors, HasSubstr("--dtype fp32 keeps them"));
  EXPECT_THAT(succeed(merge + "exact --dtype fp32").errors, Not(HasSubstr("rounding")));
  EXPECT_THAT(files_in("merged"),
              ElementsAre("chat_template.jinja", "config.json", "generation_config.json",
                          "model.safetensors", "tokenizer.json", "tokenizer_config.json"));
  EXPECT_EQ(read_file(path("merged/chat_template.jinja")), chat_template);
  EXPECT_EQ(json("merged/generation_config.json").text_of("eos_token_id"), "[2,0]");
  EXPECT_EQ(json("merged/config.json").get<std::string>("dtype"), "bfloat16");
  const WeightStore merged(path("merged"));
  EXPECT_THAT(merged.tensors(), testing::Each(testing::Field(&StoredTensor::dtype, DType::BF16)));
}

TEST_F(Merge, AClassifierKeepsItsClassNames) {
  write("train.jsonl", R"([{"text": "good", "label": "pos"}, {"text": "bad", "label": "neg"}])");
  train("run", "--task sequence_classification");
  succeed("merge --adapter_name_or_path run/adapter --to merged");
  const JsonObject config = json("merged/config.json");
  EXPECT_EQ(config.text_of("architectures"), R"(["LlamaForSequenceClassification"])");
  EXPECT_EQ(config.text_of("id2label"), R"({"0":"neg","1":"pos"})");
}

TEST_F(Merge, RefusesWhatDoesNotFitAndLeavesNothingBehind) {
  set_up_case("mistral_whole_modules");
  const PeftAdapter original = read_adapter(path("models/cases/mistral_whole_modules"));
  const auto refusal_with_embedding = [&](int64_t rows, float value, const std::string& flags) {
    PeftAdapter adapter = original;
    NamedTensor& table =
        *std::ranges::find(adapter.tensors, "model.embed_tokens.weight", &NamedTensor::name);
    table = NamedTensor::of_floats(table.name, {rows, 48}, std::vector(rows * 48, value));
    write_adapter(path("edited"), adapter);
    return refusal("merge --model_name_or_path base --adapter_name_or_path edited " + flags);
  };
  EXPECT_THAT(refusal_with_embedding(71, 1, "--to merged"),
              AllOf(HasSubstr("[71, 48]"), HasSubstr("[67, 48]")));
  EXPECT_THAT(refusal_with_embedding(67, 1e5F, "--to merged --dtype fp16"), HasSubstr("bf16"));
  EXPECT_FALSE(fs::exists(path("merged")));
  const auto before = contents_of("base");
  EXPECT_THAT(refusal_with_embedding(67, 1, "--to base"), HasSubstr("new or empty"));
  EXPECT_EQ(contents_of("base"), before);
}

}  // namespace
}  // namespace shardtune::test
