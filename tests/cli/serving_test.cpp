// What was trained is what is served, whichever way the adapter is named and whoever wrote it.

#include <algorithm>

#include "cli/program.h"
#include "io/weights/weight_store.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChat =
    R"({"messages": [{"role": "user", "content": "What is the capital?"},)"
    R"({"role": "assistant", "content": "Paris."}]})";
constexpr const char* kTemplate =
    "{% for m in messages %}{{ m.role }} says: {{ m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant says:{% endif %}";

class Serving : public Program {
 protected:
  Serving() { write("chat.jsonl", kChat); }

  double loss_of(const std::string& flags, const std::string& rows = "validation.jsonl") const {
    return succeed(fmt::format("eval --validation_file {} {}", rows, flags)).figure("eval_loss");
  }

  // A trained adapter as PEFT would have saved it, with the base's tokenizer beside it.
  PeftAdapter as_from_peft(const std::string& flags = "") const {
    train("source", "--quantization none " + flags);
    PeftAdapter made = adapter("source");
    made.info.reset();
    for (const std::string name : {"tokenizer.json", "tokenizer_config.json"}) {
      made.files[name] = read_file(path("models/llama/" + name));
    }
    return made;
  }

  static void edit(PeftAdapter& adapter, const std::string& key, const Json& value) {
    std::string& text = adapter.files.at("tokenizer_config.json");
    Json settings = Json::parse(text, "settings");
    settings.set(key, value);
    text = settings.dump();
  }

  NamedTensor base_matrix(const std::string& model, const std::string& name) const {
    const WeightStore store(path("models/" + model));
    const StoredTensor& stored = *store.find(name);
    return NamedTensor::of_floats(name, stored.shape, store.read_floats(stored));
  }
};

TEST_F(Serving, ARunsFolderOrACheckpointIsAnAdapter) {
  write("own.jinja", kTemplate);
  train("run", "--train_file chat.jsonl --chat_template own.jinja --max_steps 2 --save_steps 1");
  const double last = loss_of("--adapter_name_or_path run/adapter", "chat.jsonl");
  for (const char* flags :
       {"--adapter_name_or_path run", "--adapter_name_or_path run/checkpoints/step-000002.h5",
        "--checkpoint run/checkpoints/step-000002.h5", "--checkpoint run"}) {
    EXPECT_NEAR(loss_of(flags, "chat.jsonl"), last, exactly()) << flags;
  }
  EXPECT_GT(loss_of("--checkpoint run/checkpoints/step-000001.h5", "chat.jsonl"), last);

  interrupt("run", 2, "stopped");
  EXPECT_THAT(succeed("merge --adapter_name_or_path stopped --to merged").errors,
              HasSubstr("its newest checkpoint is used"));
  EXPECT_EQ(read_file(path("merged/chat_template.jinja")), kTemplate);
  succeed("export --checkpoint stopped --to exported");
  EXPECT_EQ(distance(read_adapter(path("exported")), adapter("run")), 0);

  fs::create_directories(path("trainer"));
  fs::copy(path("models/cases/llama"), path("trainer/checkpoint-90"));
  fs::copy(path("run/adapter"), path("trainer/checkpoint-100"));
  EXPECT_NEAR(loss_of("--adapter_name_or_path trainer", "chat.jsonl"), last, exactly());
}

TEST_F(Serving, ARunsFolderSaysThatTheRunHasGonePastItsAdapter) {
  train("run", "--max_steps 2");
  const std::string command = "export --checkpoint run --to exported";
  EXPECT_THAT(succeed(command).errors, Not(HasSubstr("has reached")));

  train("longer", "--max_steps 4");
  fs::copy(path("longer/checkpoints/step-000004.h5"), path("run/checkpoints"));
  EXPECT_THAT(succeed(command).errors, HasSubstr("of step 2, but the run has reached step 4"));

  train("best",
        "--max_steps 4 --validation_file train.jsonl --eval_steps 1 "
        "--load_best_model_at_end --greater_is_better");
  ASSERT_LT(adapter("best").info.value().step, 4);
  EXPECT_THAT(succeed("export --checkpoint best --to chosen").errors,
              Not(HasSubstr("has reached")));
}

TEST_F(Serving, StartingAfreshKeepsTheAdapterThatItStartsFrom) {
  train("run");
  const std::string afresh =
      "--resume_from_checkpoint none --overwrite_output_dir --adapter_name_or_path ";
  EXPECT_THAT(refusal("train run.yaml --output_dir run " + afresh + "run/checkpoints"),
              HasSubstr("would be deleted"));
  const double before = loss_of("--adapter_name_or_path run/checkpoints", "train.jsonl");
  train("run", afresh + "run");
  EXPECT_LT(loss_of("--adapter_name_or_path run", "train.jsonl"), before);
}

TEST_F(Serving, AnAdapterAndAModelAreNotTakenForEachOther) {
  train("run");
  const std::string eval = "eval --validation_file validation.jsonl ";
  for (const char* place : {"run", "run/adapter", "run/checkpoints/step-000003.h5"}) {
    EXPECT_THAT(refusal(eval + "--model_name_or_path " + place),
                HasSubstr("give it as adapter_name_or_path"));
  }
  EXPECT_THAT(refusal(eval + "--adapter_name_or_path models/llama"),
              HasSubstr("for model_name_or_path"));
  EXPECT_THAT(succeed("eval run/config.yaml --validation_file validation.jsonl").errors,
              HasSubstr("this is the bare base"));
}

TEST_F(Serving, AnAdaptersOwnTokenizerIsUsedKeptAndMerged) {
  PeftAdapter own = as_from_peft();
  edit(own, "chat_template", kTemplate);
  edit(own, "eos_token", "<pad>");
  write_adapter(path("own"), own);
  const std::string preview = "preview --train_file chat.jsonl ";
  const std::string shown = succeed(preview + "--adapter_name_or_path own").output;
  EXPECT_THAT(shown, AllOf(HasSubstr("user says:"), HasSubstr("Paris.<pad>")));

  train("next", "--adapter_name_or_path own --train_file chat.jsonl");
  EXPECT_EQ(succeed(preview + "--adapter_name_or_path next/checkpoints").output, shown);
  succeed("merge --adapter_name_or_path own --to merged");
  EXPECT_EQ(succeed(preview + "--model_name_or_path merged").output, shown);
  EXPECT_EQ(JsonObject::read(path("merged/generation_config.json")).text_of("eos_token_id"),
            "[2,0]");
}

TEST_F(Serving, AnotherEndTokenGoesWithTheAdapter) {
  write("text.jsonl", R"({"text": "Paris."})");
  train("same", "--train_file text.jsonl --eos_token </s>");
  EXPECT_FALSE(adapter("same").has_vocabulary());
  train("other", "--train_file text.jsonl --eos_token <pad>");
  EXPECT_THAT(succeed("preview --adapter_name_or_path other --train_file text.jsonl").output,
              HasSubstr("Paris.<pad>"));
  EXPECT_THAT(refusal("train run.yaml --eos_token <stop>"), HasSubstr("has no token <stop>"));
}

TEST_F(Serving, ATiedHeadThatPeftSavedWithItsLoraChangesNothing) {
  train("run", "--model_name_or_path models/qwen2 --lora_target_modules v_proj,lm_head");
  PeftAdapter saved = adapter("run");
  saved.tensors.push_back(base_matrix("qwen2", "model.embed_tokens.weight"));
  saved.tensors.back().name = "lm_head.base_layer.weight";
  write_adapter(path("saved"), saved);
  EXPECT_NEAR(loss_of("--adapter_name_or_path saved"), loss_of("--adapter_name_or_path run"),
              exactly());
}

TEST_F(Serving, AddedTokensAreUsedAndMerged) {
  PeftAdapter grown = as_from_peft();
  int64_t rows = 0;
  for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) {
    const NamedTensor matrix = base_matrix("llama", name);
    rows = matrix.shape[0];
    // The new token is a twin of token 5.
    std::vector<float> values = matrix.floats();
    const std::vector<float> twin(&values[5 * matrix.shape[1]], &values[6 * matrix.shape[1]]);
    values.insert(values.end(), twin.begin(), twin.end());
    grown.tensors.push_back(NamedTensor::of_floats(name, {rows + 1, matrix.shape[1]}, values));
  }
  edit(grown, "extra_special_tokens", Json::array({"<new>"}));
  write_adapter(path("grown"), grown);
  write("old.jsonl", R"({"input_ids": [7, 5, 9, 5]})");
  write("new.jsonl", fmt::format(R"({{"input_ids": [7, {0}, 9, {0}]}})", rows));
  const std::string flags = "--adapter_name_or_path grown --quantization none";
  const double loss = loss_of(flags, "new.jsonl");
  EXPECT_NEAR(loss_of(flags, "old.jsonl"), loss, 1e-5 * loss);

  succeed("merge --adapter_name_or_path grown --to merged");
  EXPECT_NEAR(loss_of("--model_name_or_path merged", "new.jsonl"), loss, 1e-5 * loss);
  EXPECT_THAT(read_file(path("merged/tokenizer_config.json")), HasSubstr("<new>"));
  EXPECT_THAT(refusal("train run.yaml --adapter_name_or_path grown"), HasSubstr("modules_to_save"));
  train("next", flags + " --modules_to_save embed_tokens,lm_head --train_file new.jsonl");
  EXPECT_LT(loss_of("--adapter_name_or_path next", "new.jsonl"), loss);
}

TEST_F(Serving, AMergedFolderScoresAsItsAdapterDoes) {
  write("odd.jsonl", R"({"q": "What is the capital? The dog sleeps.", "a": "Paris is good."})");
  train("run",
        "--train_file odd.jsonl --dataset_text_field q --target_field a --max_length 40 "
        "--prompt_format chat --chat_template plain");
  succeed("merge --adapter_name_or_path run --to merged");
  const double loss = loss_of("--adapter_name_or_path run", "odd.jsonl");
  EXPECT_NEAR(loss_of("--model_name_or_path merged", "odd.jsonl"), loss, 1e-5 * loss);
  EXPECT_NEAR(loss_of("run/config.yaml --model_name_or_path merged", "odd.jsonl"), loss,
              1e-5 * loss);
  const std::string predict = "predict --input_file odd.jsonl --max_new_tokens 4 ";
  EXPECT_EQ(succeed(predict + "--model_name_or_path merged").output,
            succeed(predict + "--adapter_name_or_path run").output);
  EXPECT_THAT(succeed(predict + "--model_name_or_path merged --quantization nf4").errors,
              HasSubstr("quantizing it again"));
  train("again", "--model_name_or_path merged");
  EXPECT_EQ(adapter("again").info.value().quantization, "nf4");
}

TEST_F(Serving, EveryReaderOfAMergedFolderGetsTheRunsTemplate) {
  fs::copy(path("models/llama"), path("base"));
  Json settings = JsonObject::read(path("base/tokenizer_config.json")).json();
  settings.set("chat_template", "{{ 'the base' }}");
  write_json(path("base/tokenizer_config.json"), settings);
  write("base/chat_template.json", R"({"chat_template": "{{ 'the base' }}"})");
  write("own.jinja", kTemplate);
  train("run", "--model_name_or_path base --train_file chat.jsonl --chat_template own.jinja");
  succeed("merge --adapter_name_or_path run --to merged");
  EXPECT_EQ(
      JsonObject::read(path("merged/tokenizer_config.json")).get<std::string>("chat_template"),
      kTemplate);
  EXPECT_FALSE(fs::exists(path("merged/chat_template.json")));
}

TEST_F(Serving, AnAnswerKeepsItsMarkers) {
  write("marked.jsonl", R"({"prompt": "Paris", "completion": "<pad>."})");
  train("run",
        "--train_file marked.jsonl --max_steps 40 --modules_to_save lm_head --learning_rate 0.02");
  EXPECT_EQ(succeed("predict --adapter_name_or_path run --input_file marked.jsonl")
                .json()
                .get<std::string>("prediction"),
            "<pad>.");
}

}  // namespace
}  // namespace shardtune::test
