// Files of Axolotl, LLaMA-Factory and TRL, in the shape of the examples that they publish.

#include "options/fixture.h"

namespace shardtune {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class ForeignFile : public testing::Test {
 protected:
  ForeignFile() {
    std::filesystem::current_path(folder_.path());
    for (const char* name : {"rows.jsonl", "more.jsonl", "data/a.json", "data/b.json"}) {
      folder_.write(name, "{}");
    }
    folder_.write("data/dataset_info.json", R"({
        "a": {"file_name": "a.json"},
        "b": {"file_name": "b.json", "formatting": "sharegpt", "ranking": true,
              "columns": {"messages": "conversations", "chosen": "chosen"}},
        "named": {"file_name": "a.json", "columns": {"prompt": "question", "response": "answer"}},
        "texts": {"file_name": "a.json", "columns": {"prompt": "text", "response": "output"}},
        "history": {"file_name": "a.json", "columns": {"history": "history"}},
        "swapped": {"file_name": "a.json", "tags": {"user_tag": "gpt", "role_tag": "from"}},
        "turns": {"file_name": "a.json", "columns": {"history": "before"}},
        "remote": {"hf_hub_url": "org/rows"}})");
  }
  ~ForeignFile() override { std::filesystem::current_path(start_); }

  static std::string read(const std::string& yaml, const std::string& flags = "") {
    return changed(parse(yaml, flags, kTraining));
  }
  static std::string refusal(const std::string& yaml) {
    return test::refusal_of([&] { read(yaml); });
  }

 private:
  Path start_ = std::filesystem::current_path();
  test::TemporaryFolder folder_;
};

TEST_F(ForeignFile, AxolotlsQloraRunsAsItIs) {
  EXPECT_EQ(read(R"(
base_model: org/Llama-1B
model_type: LlamaForCausalLM
tokenizer_type: AutoTokenizer
plugins: [axolotl.integrations.liger.LigerPlugin]
liger_rope: true
load_in_8bit: false
load_in_4bit: true
datasets:
  - path: rows.jsonl
    type: alpaca
    split: train
dataset_prepared_path: last_run_prepared
val_set_size: 0.1
adapter: qlora
lora_model_dir:
lora_r: 32
lora_target_linear: true
lora_target_modules: [q_proj, v_proj]
sample_packing: true
eval_sample_packing: false
wandb_project:
max_packed_sequence_len:
optimizer: adamw_torch_8bit
bf16: auto
tf32: true
fsdp: [full_shard, auto_wrap]
fsdp_config: {fsdp_offload_params: false}
loss_watchdog_threshold: 5.0
evals_per_epoch: 4
saves_per_epoch: 1
special_tokens:
  pad_token: "<pad>"
  eos_token: "</s>"
)"),
            "model_name_or_path: org/Llama-1B; eos_token: \"</s>\"; lora_r: 32; train_file: "
            "rows.jsonl; validation_split: 0.1; prompt_format: alpaca; packing: true; optim: "
            "adamw_8bit; evals_per_epoch: 4; save_strategy: epoch");
}

TEST_F(ForeignFile, AxolotlsLoraIsOnAPlainBase) {
  EXPECT_EQ(read(R"(
base_model: org/Qwen3
adapter: lora
rl: kto
rl_beta: 0.5
kto_desirable_weight: 0.2
chat_template: qwen3
train_on_inputs: false
datasets:
  - path: rows.jsonl
    type: chat_template.default
    message_property_mappings: {role: from, content: value}
  - {path: json, data_files: [more.jsonl]}
test_datasets: [{path: more.jsonl, type: chat_template}]
)"),
            "model_name_or_path: org/Qwen3; quantization: none; objective: kto; beta: 0.5; "
            "desirable_weight: 0.2; train_file: \"{rows.jsonl,more.jsonl}\"; validation_file: "
            "more.jsonl");
  EXPECT_EQ(read("base_model: m\nadapter: lora\ntrain_file: rows.jsonl"),
            "model_name_or_path: m; train_file: rows.jsonl");
}

TEST_F(ForeignFile, LlamaFactorysRunsAsItIs) {
  const std::string common =
      "model_name_or_path: m\nfinetuning_type: lora\nlora_target: all\ndo_train: true\n"
      "overwrite_cache: true\npreprocessing_num_workers: 16\nplot_loss: true\nddp_timeout: 9000\n";
  EXPECT_EQ(read(common + "stage: sft\ndataset: a, b\ntemplate: llama3\ncutoff_len: 99\n"
                          "quantization_bit: 8\nquantization_method: bnb\nlora_rank: 4"),
            "model_name_or_path: m; quantization: int8; lora_r: 4; lora_alpha: 8; train_file: "
            "\"{data/a.json,data/b.json}\"; chat_template: llama3; max_length: 99");
  EXPECT_EQ(read(common + "stage: dpo\npref_loss: orpo\npref_beta: 0.2\ndataset: b"),
            "model_name_or_path: m; quantization: none; objective: orpo; beta: 0.2; lora_r: 8; "
            "lora_alpha: 16; train_file: data/b.json; dataset_text_field: conversations");
  EXPECT_THAT(read(common + "stage: dpo\npref_loss: hinge\ndataset: b"),
              HasSubstr("objective: dpo; loss_type: hinge"));
  EXPECT_THAT(read(common + "stage: pt\ndataset: a"), HasSubstr("train_on: all"));
  EXPECT_THAT(read(common + "dataset: named"),
              HasSubstr("dataset_text_field: question; target_field: answer; prompt_format: chat"));
  EXPECT_THAT(refusal(common + "dataset: turns,remote,absent"),
              AllOf(HasSubstr("`before`"), HasSubstr("dataset org/rows"),
                    HasSubstr("absent is not listed in data/dataset_info.json")));
}

TEST_F(ForeignFile, AMappingOfColumnsOrRolesIsFollowedOrRefused) {
  const std::string axolotl = "base_model: m\nadapter: lora\ndatasets:\n  - {path: rows.jsonl, ";
  EXPECT_THAT(read(axolotl + "type: completion, field: text}"),
              HasSubstr("dataset_text_field: text"));
  EXPECT_THAT(read(axolotl + "type: completion}\nsave_first_step: false"),
              HasSubstr("dataset_text_field: text"));
  EXPECT_THAT(read(axolotl + "field_messages: conversations}"),
              HasSubstr("dataset_text_field: conversations"));
  EXPECT_THAT(
      read(axolotl +
           "field_messages: conversations}\n  - {path: more.jsonl, field_messages: messages}"),
      Not(HasSubstr("dataset_text_field")));
  EXPECT_NO_THROW(read(axolotl + "roles: {user: [human, user], assistant: [gpt]}}"));
  for (const char* swapped :
       {"roles: {user: [gpt], assistant: [human]}}", "message_field_role: value}"})
    EXPECT_THAT(refusal(axolotl + swapped), HasSubstr("give each turn a `role`"));

  const std::string factory = "model_name_or_path: m\nfinetuning_type: lora\ndataset: ";
  EXPECT_THAT(read(factory + "texts"), HasSubstr("dataset_text_field: text; target_field: output"));
  EXPECT_NO_THROW(read(factory + "history"));
  EXPECT_THAT(refusal(factory + "swapped"),
              AllOf(HasSubstr("user_tag"), Not(HasSubstr("role_tag"))));
}

TEST_F(ForeignFile, TrlsRunsAsItIs) {
  EXPECT_EQ(read(R"(
model_name_or_path: m
use_peft: true
dataset_name: rows.jsonl
dataset_train_split: train
model_init_kwargs: {torch_dtype: bfloat16}
log_level: info
hub_model_id: mine
hub_strategy: end
disable_tqdm: true
)"),
            "model_name_or_path: m; quantization: none; dtype: bf16; train_file: rows.jsonl");
}

TEST_F(ForeignFile, OneMessageNamesAllThatMustChangeWithItsReplacement) {
  const std::string message = refusal(R"(base_model: org/Llama
adapter: lora
chat_template: phi_3
datasets:
  - path: org/rows
    type: chatml.intel
    split: train[:5%]
  - path: org/more
optimizer: adamw_torch_4bit
wandb_entity: mine
report_to: [tensorboard, comet_ml]
max_prompt_length: 100
plugins: [axolotl.integrations.spectrum.SpectrumPlugin]
lora_dropuot: 0.1
lora_r: 0
load_in_4bit: true
load_in_8bit: true
load_best_model_at_end: true
metric_for_best_model: bleu
)");
  for (const char* part :
       {"15 things must change", ":3: chat_template: phi_3: remove it to use the model's own",
        ":5: path: org/rows: there is no such file", "write train_file", ":6: type: chatml.intel",
        ":7: split", "adamw, adamw_8bit", ":10: wandb_entity: mine: remove it",
        "one of none, tensorboard", "`max_length` bounds", "SpectrumPlugin",
        "did you mean 'lora_dropout'", "at least 1", "disagree", "needs validation data",
        "eval_bleu is never measured"}) {
    EXPECT_THAT(message, HasSubstr(part));
  }
  EXPECT_THAT(message, Not(HasSubstr("train_file is not set")));
}

TEST_F(ForeignFile, WhatDecidesTheTrainedTokensIsGivenItsReplacement) {
  const std::string start = "base_model: m\nadapter: lora\ndatasets:\n  - path: rows.jsonl\n";
  EXPECT_THAT(refusal(start + "    roles_to_train: [user, assistant]\n    chat_template: chatml\n"
                              "default_system_message: Be brief\n"),
              AllOf(HasSubstr("train_on: all"), HasSubstr("outside `datasets`"),
                    HasSubstr("a `system` column")));
  EXPECT_EQ(read(start + "    roles_to_train: [gpt]\n"), read(start));
}

TEST_F(ForeignFile, AxolotlsSwitchesAndProjectsNameTheTrackers) {
  EXPECT_EQ(read("model_name_or_path: m\nuse_tensorboard: true\nwandb_project: p\nwandb_name: n\n"
                 "wandb_watch:\nuse_mlflow: false\ntrain_file: rows.jsonl"),
            "model_name_or_path: m; train_file: rows.jsonl; report_to: [tensorboard, wandb]; "
            "run_name: n; "
            "tracker_project: p");
}

TEST_F(ForeignFile, AFlagReplacesWhatCannotBeRead) {
  EXPECT_EQ(read("base_model: m\nadapter: qlora\nchat_template: phi_3\n"
                 "datasets: [{path: org/rows, type: alpaca, split: 'train[:1%]'}]",
                 "--train_file rows.jsonl --chat_template chatml"),
            "model_name_or_path: m; train_file: rows.jsonl; prompt_format: alpaca; chat_template: "
            "chatml");
}

TEST_F(ForeignFile, TrlsPreferenceFileIsToldToNameItsObjective) {
  const std::string file =
      "model_name_or_path: m\nuse_peft: true\ndataset_name: rows.jsonl\nbeta: 0.3\n";
  EXPECT_THAT(refusal(file + "bf16: true\ndevice: cpu"),
              AllOf(HasSubstr("objective: dpo"), HasSubstr("the CPU computes in fp32")));
  EXPECT_THAT(read(file + "loss_type: kto", "--objective kto"),
              HasSubstr("objective: kto; beta: 0.3"));
  EXPECT_THAT(refusal(file + "rl: ebft\nquantize_moe_experts: true"),
              AllOf(HasSubstr("2 things"), Not(HasSubstr("did you mean"))));
}

TEST_F(ForeignFile, TrlsGrpoFileKeepsItsMeaningOrIsToldWhatToWrite) {
  const std::string file = R"(model_name_or_path: m
use_peft: true
dataset_name: rows.jsonl
reward_funcs: [number_match]
use_vllm: true
vllm_gpu_memory_utilization: 0.7
ds3_gather_for_generation: false
log_completions: true
wandb_log_unique_prompts: true
logging_first_step: true
disable_dropout: false
do_eval: false
max_prompt_length: 256
shuffle_dataset: false
gradient_accumulation_steps: 4
)";
  EXPECT_THAT(refusal(file), AllOf(HasSubstr("add objective: grpo"), Not(HasSubstr("things"))));
  const std::string named = file + "objective: grpo\n";
  EXPECT_THAT(read(named + "steps_per_generation: 4"),
              AllOf(HasSubstr("max_length: 256"), HasSubstr("shuffle: false"),
                    HasSubstr("eval_strategy: \"no\"")));
  EXPECT_THAT(read(named + "eval_strategy: steps", "--max_length 64 --validation_split 0.1"),
              AllOf(HasSubstr("max_length: 64"), HasSubstr("eval_strategy: steps")));
  EXPECT_THAT(refusal(named + "steps_per_generation: 8\ngeneration_batch_size: 64\n"
                              "vllm_guided_decoding_regex: a+\nsystem_prompt: Think."),
              AllOf(HasSubstr("4 things"), HasSubstr("`global_batch_size`"),
                    HasSubstr("`reward_pattern`"), HasSubstr("`system` column")));
}

TEST_F(ForeignFile, ATemplatesVariablesKeepTheirTypes) {
  EXPECT_EQ(parse("chat_template_kwargs: {a: False, b: 'false', c: [1, 2.0, x], d: null}")
                .data.chat_template_kwargs,
            R"({"a":false,"b":"false","c":[1,2.0,"x"],"d":null})");
  EXPECT_EQ(parse("enable_thinking: false").data.chat_template_kwargs,
            R"({"enable_thinking":false})");
}

TEST_F(ForeignFile, FullFineTuningIsNotTakenForLora) {
  EXPECT_THAT(refusal("base_model: m\ndatasets: [{path: rows.jsonl}]"),
              HasSubstr("add adapter: lora"));
  EXPECT_THAT(refusal("model_name_or_path: m\ndataset: a\nfinetuning_type: full"),
              HasSubstr("LoRA is the only method"));
}

TEST_F(ForeignFile, AliasesThatRepeatWithoutEndAreRefused) {
  EXPECT_THAT(refusal("datasets: &all [*all]"), HasSubstr("too many keys"));
}

}  // namespace
}  // namespace shardtune
