// llama.cpp itself loads our GGUF files, and computes and tokenizes as we do.

#include <cmath>

#include "cli/program.h"
#include "core/text.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

Path tool(const std::string& name) { return source_path(".deps/llama.cpp/bin/" + name); }

class Gguf : public Program {
 protected:
  void SetUp() override {
    if (!fs::exists(tool("llama-debug"))) GTEST_SKIP() << "needs scripts/setup llama";
  }

  std::string llama(const std::string& name, const Words& arguments) const {
    Process process(Words{"env", "-C", path(""), tool(name)} + arguments);
    if (process.wait() != 0) fail("{} failed:\n{}", name, process.errors());
    return process.output();
  }

  // A copy of a model as "base", with these members in its text model's config.
  void copy_model(const std::string& model, const Json& members,
                  const std::string& config_from = "") const {
    fs::copy(path("models/" + model), path("base"));
    const auto whole =
        JsonObject::read(path(config_from.empty() ? "base" : config_from) / "config.json");
    Json config = whole.json();
    Json text = whole.get("text_config", config);
    for (const auto& [key, value] : members.members()) text.set(key, value);
    config.set("text_config", text);
    write_json(path("base/config.json"), whole.has("text_config") ? config : text);
    std::vector<NamedTensor> tensors = read_tensors(path("base/model.safetensors"));
    const auto depth = JsonObject(text, "").get<int64_t>("num_hidden_layers");
    std::erase_if(tensors, [&](const NamedTensor& tensor) {
      return tensor.name.starts_with(fmt::format("model.layers.{}.", depth));
    });
    write_safetensors(path("base/model.safetensors"), tensors);
  }

  // Token 3 is "a", and so on to "z".
  void write_alphabet() const {
    Json vocabulary = {{"<pad>", 0}, {"<s>", 1}, {"</s>", 2}, {"Ġ", 29}, {"Ċ", 30}, {"zz", 31}};
    for (char letter = 'a'; letter <= 'z'; ++letter) vocabulary.set({letter}, 3 + letter - 'a');
    write_json(
        path("base/tokenizer.json"),
        {{"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}}},
         {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array({"z z"})}}}});
    write_json(path("base/tokenizer_config.json"),
               {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"eos_token", "</s>"}});
  }

  // The losses of a few tokens after kPrompt.
  Figures our_losses(const std::string& run) const {
    Figures losses;
    for (const int next : kNext) {
      std::vector<int> ids;
      for (const char letter : kPrompt) ids.push_back(3 + letter - 'a');
      std::vector labels(ids.size(), -100);
      ids.push_back(next);
      labels.push_back(next);
      write("one.jsonl", Json{{"input_ids", ids}, {"labels", labels}}.dump());
      losses.push_back(succeed("eval --validation_file one.jsonl --adapter_name_or_path " + run)
                           .figure("eval_loss"));
    }
    return losses;
  }

  Figures their_losses(const std::string& model, const Words& more = {}) const {
    llama("llama-debug", Words{"-m", model + ".gguf", "-p", std::string(kPrompt), "-c", "256", "-t",
                               "1", "--no-warmup", "--save-logits", "--logits-output-dir", "."} +
                             more);
    const std::string bytes = read_file(path("llamacpp-" + model + ".bin"));
    const std::span logits(reinterpret_cast<const float*>(bytes.data()),
                           bytes.size() / sizeof(float));
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit);
    Figures losses;
    for (const int next : kNext) losses.push_back(std::log(sum) - logits[next]);
    return losses;
  }

  // Longer than the tiny models' windows and trained contexts.
  static constexpr std::string_view kPrompt = "thequickbrownfoxjumpsoverthedog";
  static constexpr std::array kNext = {5, 12, 23};
  // llama.cpp holds its keys, and multiplies, in 16 bits.
  static constexpr double kHalfPrecision = 2e-3;
};

struct FamilyCase {
  const char* name;
  const char* model;
  const char* changes = "{}";  // to what llama.cpp can run
  const char* flags = "";
  const char* config_from = "";
};

constexpr const char* kNoWindow = R"({"sliding_window": null})";
constexpr const char* kSquareState = R"({"linear_num_key_heads": 8, "linear_key_head_dim": 8})";

class EachLine : public Gguf, public testing::WithParamInterface<FamilyCase> {};
INSTANTIATE_TEST_SUITE_P(
    , EachLine,
    testing::ValuesIn(std::vector<FamilyCase>{
        {"llama", "llama", "{}", "--use_rslora --lora_alpha 8"},
        {"llama3_rope", "llama",
         R"({"rope_parameters": {"rope_type": "llama3", "rope_theta": 100, "factor": 8,
        "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}})"},
        {"mistral", "mistral", kNoWindow},
        {"mixtral", "mixtral"},
        {"ministral3", "ministral3"},
        {"mistral3", "mistral3"},
        {"qwen2", "qwen2"},
        {"qwen3_yarn", "qwen3",
         R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 100, "factor": 4,
        "original_max_position_embeddings": 256}})"},
        {"qwen3_moe", "qwen3_moe",
         R"({"num_hidden_layers": 1, "mlp_only_layers": [], "norm_topk_prob": true})"},
        {"qwen3_5", "qwen3_5", kSquareState},
        {"qwen3_5_moe", "qwen3_5_moe_text", kSquareState},
        {"gemma2", "gemma2"},
        {"gemma3_text", "gemma3_text"},
        {"gemma3", "gemma3"},
        {"gemma4", "gemma4", "{}",
         "--lora_target_modules q_proj,k_proj,up_proj,per_layer_input_gate"},
        {"gemma4_experts", "gemma4_experts"},
        {"gemma4_unified", "gemma4_unified"},
        {"phi3", "phi3", kNoWindow},
        {"phi3_long_rope", "phi3", kNoWindow, "", "models/cases/phi3_long_rope"}}),
    [](const auto& info) { return info.param.name; });

TEST_P(EachLine, AMergedModelAndAnAdapterOnItsBaseGiveOurLosses) {
  copy_model(GetParam().model, Json::parse(GetParam().changes, ""), GetParam().config_from);
  write_alphabet();
  const std::string flags =
      fmt::format("--model_name_or_path base --quantization none {} ", GetParam().flags);
  train("tuned", flags + "--learning_rate 0.02");
  train("untuned", flags + "--learning_rate 0 --max_steps 1");
  succeed("merge --adapter_name_or_path tuned --format gguf --gguf_type f16 --to merged.gguf");
  succeed("merge --adapter_name_or_path untuned --format gguf --gguf_type f16 --to base.gguf");
  succeed("export --checkpoint tuned --format gguf --to adapter.gguf");

  const Figures ours = our_losses("tuned");
  EXPECT_LT(distance(their_losses("merged"), ours), kHalfPrecision);
  EXPECT_LT(distance(their_losses("base", {"--lora", "adapter.gguf"}), ours), kHalfPrecision);
  EXPECT_GT(distance(their_losses("base"), ours), 10 * kHalfPrecision);
}

TEST_F(Gguf, EachTypeIsSmallerAndStaysClose) {
  copy_model("llama", Json::object());
  write_alphabet();
  train("run", "--model_name_or_path base --modules_to_save lm_head,norm");
  const Figures ours = our_losses("run");
  uintmax_t larger = UINTMAX_MAX;
  for (const auto& [type, bound] :
       {std::pair<std::string, double>{"bf16", 0.01}, {"q8_0", 0.02}, {"q4_k_m", 0.1}}) {
    succeed(fmt::format(
        "merge --adapter_name_or_path run --format gguf --gguf_type {0} --to {0}.gguf", type));
    EXPECT_LT(distance(their_losses(type), ours), bound) << type;
    const uintmax_t size = fs::file_size(path(type + ".gguf"));
    EXPECT_LT(size, std::exchange(larger, size)) << type;
  }
  EXPECT_THAT(read_file(path("Modelfile")), HasSubstr("FROM ./bf16.gguf"));
  EXPECT_THAT(read_file(path("q8_0.gguf.Modelfile")), HasSubstr("FROM ./q8_0.gguf"));
}

class GgufTokens : public Gguf {
 protected:
  // The tiny Llama, with room for any tokenizer that is put in "base".
  void expect_our_tokens(int64_t vocabulary) const {
    Json config = JsonObject::read(path("models/llama/config.json")).json();
    config.set("vocab_size", vocabulary);
    write_json(path("base/config.json"), config);
    std::vector<NamedTensor> tensors = read_tensors(path("models/llama/model.safetensors"));
    for (NamedTensor& tensor : tensors) {
      if (tensor.shape[0] != 301) continue;
      std::vector<float> values = tensor.floats();
      values.resize(vocabulary * 64);
      tensor = NamedTensor::of_floats(tensor.name, {vocabulary, 64}, values);
    }
    write_safetensors(path("base/model.safetensors"), tensors);
    train("run", "--model_name_or_path base --max_steps 1");
    succeed("merge --adapter_name_or_path run --format gguf --to model.gguf");

    const std::string text =
        "It's 12345 degrees  in\tZürich,\n\n   the dog's THINKING: 日本語 🦜 (a+b)/2";
    write("text.txt", text);
    write("text.jsonl", Json{{"text", text}}.dump());
    auto ours = succeed("preview --model_name_or_path base --train_file text.jsonl --json")
                    .json()
                    .get<std::vector<int64_t>>("input_ids");
    ours.pop_back();  // the end token
    const std::string theirs = llama("llama-tokenize", {"-m", "model.gguf", "-f", "text.txt",
                                                        "--ids", "--no-escape", "--log-disable"});
    EXPECT_EQ(Json::parse(theirs, "").as<std::vector<int64_t>>(), ours);
  }
};

TEST_F(GgufTokens, OfAByteLevelTokenizerAreOurs) {
  fs::copy(path("models/llama"), path("base"));
  expect_our_tokens(320);
}

TEST_F(GgufTokens, OfASentencePieceModelAreOurs) {
  write("base/tokenizer.model",
        read_file(source_path("tests/fixtures/text/tokenizers/llama.model")));
  write("base/tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  expect_our_tokens(1000);
}

TEST_F(GgufTokens, OfMistralAreOurs) {
  SKIP_WITHOUT_SHARED_DATA();
  fs::copy(shared_data_path("tokenizers/mistral"), path("base"));
  expect_our_tokens(32000);
}

TEST_F(Gguf, TheModelfileHasTheTemplateInGosLanguage) {
  train("run", "--max_steps 1");
  succeed(
      "merge --adapter_name_or_path run --chat_template chatml --format gguf --to out/model.gguf");
  EXPECT_EQ(
      read_file(path("out/Modelfile")),
      R"(FROM ./model.gguf
TEMPLATE """{{ if .System }}{{ "<|im_start|>system\n" }}{{ .System }}{{ "<|im_end|>\n<|im_start|>user\n" }})"
      R"({{ else }}{{ "<|im_start|>user\n" }}{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }})"
      R"({{ else if eq .Role "assistant" }}{{ "<|im_end|>\n<|im_start|>assistant\n" }}{{ .Content }})"
      R"({{ "<|im_end|>\n<|im_start|>user\n" }}{{ end }}{{ end }}{{ "<|im_end|>\n<|im_start|>assistant\n" }}"""
PARAMETER stop "</s>"
)");
}

TEST_F(Gguf, WhatLlamaCppWouldGetWrongIsRefusedAndNothingIsWritten) {
  const auto refused = [&](const std::string& command, const std::string& flags) {
    train("run", "--max_steps 1 --resume_from_checkpoint none --overwrite_output_dir " + flags);
    return refusal(command + " --checkpoint run --format gguf --to model.gguf");
  };
  EXPECT_THAT(refused("merge", "--model_name_or_path models/gpt2"), HasSubstr("and not gpt2"));
  EXPECT_THAT(refused("merge", "--model_name_or_path models/qwen3_moe"),
              HasSubstr("norm_topk_prob"));
  EXPECT_THAT(refused("merge", "--model_name_or_path models/qwen3"), HasSubstr("has no tokenizer"));
  EXPECT_THAT(refused("export", "--modules_to_save norm"), HasSubstr("trained whole"));
  EXPECT_THAT(refused("export", "--model_name_or_path models/gemma4"),
              HasSubstr("per_layer_model_projection"));
  EXPECT_THAT(refused("export", "--model_name_or_path models/qwen2 --lora_target_modules lm_head"),
              HasSubstr("lm_head"));

  fs::copy(path("models/llama"), path("base"));
  Json tokenizer = JsonObject::read(path("base/tokenizer.json")).json();
  tokenizer.set("pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", true}});
  write_json(path("base/tokenizer.json"), tokenizer);
  EXPECT_THAT(refused("merge", "--model_name_or_path base"), HasSubstr("cannot split words"));
  EXPECT_FALSE(fs::exists(path("model.gguf")) || fs::exists(path("Modelfile")));

  EXPECT_THAT(refusal("merge --checkpoint run --to model.gguf"), HasSubstr("need format: gguf"));
  write("model.gguf", "mine");
  EXPECT_THAT(refusal("export --checkpoint run --format gguf --to model.gguf"),
              HasSubstr("exists"));
}

}  // namespace
}  // namespace shardtune::test
