#include <algorithm>

#include "core/math.h"
#include "core/text.h"
#include "options/fixture.h"
#include "options/help.h"

namespace shardtune {
namespace {

using test::refusal_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct Case {
  const char* yaml;
  const char* flags;
  const char* expected;
};

TEST(Options, FlagsTakeEveryUsualFormAndOverrideTheFile) {
  const Options options = parse(
      "lora_r: 8\nseed: 1\npacking: false\nmodules_to_save: [a, b]\n",
      "--lora-r=4 --packing --lora_target_modules q_proj,v_proj --shuffle False --seed 2 --seed 3");
  EXPECT_EQ(changed(options),
            "lora_r: 4; lora_target_modules: [q_proj, v_proj]; modules_to_save: [a, b]; packing: "
            "true; shuffle: false; seed: 3");
  EXPECT_TRUE(options.given.contains("lora_r"));
  EXPECT_FALSE(options.given.contains("lora_alpha"));
}

TEST(Options, TheFileMayFollowASwitchWhateverTheCaseOfItsExtension) {
  const test::TemporaryFolder folder;
  for (const char* name : {"run.yml", "RUN.YAML"}) {
    const std::vector<std::string> arguments = {"--packing", folder.write(name, "seed: 1")};
    EXPECT_EQ(changed(parse_words(arguments)), "packing: true; seed: 1") << name;
  }
}

TEST(Options, DefaultsStayThoseThatScriptsRelyOn) {
  EXPECT_EQ(changed(parse(R"({
      model_revision: main, speech_task: transcribe, quantization: nf4, double_quant: true,
      device: auto, dtype: auto, fp8: false, random_init: false, lora_r: 16, lora_alpha: 32,
      lora_dropout: 0, use_rslora: false, lora_target_modules: all-linear, data_seed: 42,
      prompt_format: auto, train_on: auto, max_length: 2048, max_target_length: 512,
      long_rows: truncate, skip_bad_rows: false, packing: false, shuffle: true,
      per_device_train_batch_size: 4, gradient_accumulation_steps: 1, num_train_epochs: 1, seed: 42,
      optim: adamw, learning_rate: 2e-4, weight_decay: 0, max_grad_norm: 1, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1e-8, lr_scheduler_type: linear, warmup_steps: 0,
      warmup_ratio: 0, gradient_checkpointing: auto, sharding: auto, cuda_graphs: true,
      output_dir: output, logging_steps: 10, report_to: none, eval_strategy: epoch,
      save_strategy: steps, save_steps: 500, load_best_model_at_end: false,
      metric_for_best_model: eval_loss, resume_from_checkpoint: auto, overwrite_output_dir: false,
      hang_timeout: 600})")),
            "");
}

TEST(Options, OtherToolsSpellingsMeanTheSame) {
  for (const Case& one : std::vector<Case>{
           {"r: 8\ntarget_modules: [q, v]\ntask_type: SEQ_CLS", "",
            "task: sequence_classification; lora_r: 8; lora_target_modules: [q, v]"},
           {"evaluation_strategy: no\nmax_seq_length: 512.0", "",
            "max_length: 512; eval_strategy: \"no\""},
           {"r: 8\nlora_r: 8", "", "lora_r: 8"},
           {"r: 8", "--lora_r 4", "lora_r: 4"},
           {"optim: adamw_torch\nmax_steps: -1\nbias: none\npush_to_hub: false\nreport_to: []", "",
            ""},
           {"gradient_checkpointing_kwargs: {use_reentrant: false}\nsave_total_limit: None", "",
            ""},
           {"gradient_checkpointing: True\nreport_to: [tensorboard]", "",
            "gradient_checkpointing: \"true\"; report_to: tensorboard"},
           {"warmup_steps: 0.1", "", "warmup_ratio: 0.1"},
           {"warmup_steps: 0\nwarmup_ratio: 0.1", "--warmup_steps 5", "warmup_steps: 5"},
           {"load_in_4bit: true\nbnb_4bit_quant_type: fp4\nbnb_4bit_use_double_quant: false", "",
            "quantization: fp4; double_quant: false"},
           {"load_in_4bit: true\nquantization: fp4", "", "quantization: fp4"},
           {"load_in_4bit: false\nbnb_4bit_quant_type: nf4", "", "quantization: none"},
           {"load_in_4bit: false\nload_in_8bit: true", "", "quantization: int8"},
           {"load_in_4bit: true\nload_in_8bit: false", "--quantization int8", "quantization: int8"},
           {"quantization: nf4", "--load_in_4bit false", "quantization: none"},
           {"bf16: true\nfp16: false\nbnb_4bit_compute_dtype: float16", "", "dtype: bf16"},
           {"bf16: false\nfp16: false\nbnb_4bit_compute_dtype: float16", "", "dtype: fp16"},
           {"bf16: false", "", "dtype: fp32"},
           {"fp16: false", "", ""},
           {"bf16: true", "--fp16", "dtype: fp16"},
           {"bf16: true", "--dtype float32", "dtype: fp32"},
           {"eval_steps: 1e3\nmetric_for_best_model: f1", "",
            "eval_strategy: steps; eval_steps: 1000; metric_for_best_model: eval_f1"},
           {"max_steps: 100\nglobal_batch_size: 8",
            "--num_train_epochs 2 --gradient_accumulation_steps 4",
            "gradient_accumulation_steps: 4; num_train_epochs: 2"},
           {"validation_split: 0.1", "--validation_file v.json", "validation_file: v.json"},
           {"memory_limit: 1.5 GiB", "", "memory_limit: 1610612736"},
           {"metric_for_best_model: eval_rougeL", "", "metric_for_best_model: eval_rouge_l"},
           {"model_name_or_path: a/b\nmodel_revision: v1", "--model_name_or_path c/d",
            "model_name_or_path: c/d"},
           {"memory_limit: 22GB", "", "memory_limit: 22000000000"}}) {
    EXPECT_EQ(changed(parse(one.yaml, one.flags)), one.expected) << one.yaml << "\n" << one.flags;
  }
}

TEST(Options, AMistakeIsRefusedWithItsPlaceAndItsCure) {
  for (const Case& one :
       std::vector<Case>{{"seed: 1\nlora_dropuot: 0.1", "",
                          "run.yaml:2: unknown key 'lora_dropuot'; did you mean 'lora_dropout'?"},
                         {"", "--max-lenght 5", "did you mean 'max_length'?"},
                         {"r: 8\nlora_r: 16", "", "run.yaml:1: r: 8"},
                         {"seed: 1\nseed: 2", "", "disagree"},
                         {"bf16: true\nfp16: true", "", "disagree"},
                         {"bf16: false\ndtype: bf16", "", "disagree"},
                         {"dtype: fp32\nbnb_4bit_compute_dtype: bfloat16", "", "disagree"},
                         {"load_in_4bit: true\nload_in_8bit: true", "", "disagree"},
                         {"load_in_4bit: true\nquantization: none", "", "disagree"},
                         {"load_in_4bit: false\nquantization: nf4", "", "disagree"},
                         {"warmup_steps: 10\nwarmup_ratio: 0.1", "", "disagree"},
                         {"validation_file: v.json\nvalidation_split: 0.1", "", "disagree"},
                         {"bias: all", "", "only none is accepted"},
                         {"push_to_hub: true", "", "nothing is uploaded"},
                         {"lora_r: 0", "", "at least 1"},
                         {"lora_r: 2.5", "", "a whole number"},
                         {"lora_r: [1, 2]", "", "not a list"},
                         {"lora_dropout: 1", "", "below 1"},
                         {"learning_rate: nan", "", "expected a number"},
                         {"packing: maybe", "", "true or false"},
                         {"optim: lion", "", "adamw, adamw_8bit"},
                         {"memory_limit: 24", "", "such as 22GiB"},
                         {"template_date: tomorrow", "", "YYYY-MM-DD"},
                         {"lora:\n  r: 8", "", "options are flat"},
                         {"seed: 1\ntask: [a", "", "not valid YAML"},
                         {"just words", "", "`key: value`"},
                         {"seed: 1\n---\nseed: 2", "", "one YAML document"},
                         {"", "--lora_r", "needs a value"},
                         {"", "-r 8", "two dashes"},
                         {"", "--lora_target_modules q_proj v_proj", "a list as a,b,c"}}) {
    EXPECT_THAT(refusal_of([&] { parse(one.yaml, one.flags); }), HasSubstr(one.expected))
        << one.yaml << "\n"
        << one.flags;
  }
}

TEST(Options, AFileReadsAlikeHoweverItWasSaved) {
  const std::u16string text =
      u"# caf\u00e9\r\nlora_r:\u00a08\r\rclass_names: [\u00e9, b]\r\ntrain_file: 'a b.json'\r\n";
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  std::string windows;
  for (const char16_t unit : text) {
    little += {static_cast<char>(unit), '\0'};
    big += {'\0', static_cast<char>(unit)};
    windows += static_cast<char>(unit);
  }
  const std::string utf8 = "lora_r: 8\r\nclass_names: [\xc3\xa9, b]\r\ntrain_file: a b.json";
  for (const std::string& saved :
       {utf8, "\xef\xbb\xbf" + utf8, "---\n" + utf8 + "\n...\n", little, big, windows}) {
    EXPECT_EQ(changed(parse(saved)),
              "class_names: [\"\xc3\xa9\", b]; lora_r: 8; train_file: \"a b.json\"");
  }
}

TEST(Options, ConfigYamlReadsBackExactly) {
  Options options;
  options.data.class_names = {"no", "1", "a, b", "null", "say \"hi\"\n", ""};
  options.data.label_pattern = R"(label=(\S+) #x: y)";
  options.model.model_revision = "0123456789";
  options.data.chat_template =
      "{% for m in messages %}\n  {{ m.role + '\\n' }}: # \"é\"\n{% endfor %}\n";
  options.optimizer.learning_rate = 1.0 / 3e7;
  options.memory.memory_limit = 22 * kGiB;
  options.run.greater_is_better = false;
  options.batch.seed = 9'007'199'254'740'993;
  const std::string yaml = options_to_yaml(options);
  const Options read = options_from_yaml(yaml, "config.yaml");
  EXPECT_EQ(changed(read), changed(options));
  EXPECT_EQ(read.data.chat_template, options.data.chat_template);
  EXPECT_EQ(read.data.class_names, options.data.class_names);
  EXPECT_EQ(read.optimizer.learning_rate, options.optimizer.learning_rate);
  EXPECT_THAT(yaml, HasSubstr("adam_epsilon: 1.0e-08\n"));
}

TEST(Options, OnlyKeysThatShapeTheResultCountAsDifferences) {
  EXPECT_THAT(
      differences_in_result(
          {},
          parse(
              "lora_r: 8\nsharding: full\nlogging_steps: 1\ncuda_graphs: false\nhang_timeout: 5")),
      ElementsAre("lora_r: 8, was 16"));
}

TEST(Options, EveryKeyIsInTheHelpAndTheReferencePageIsCurrent) {
  for (const OptionGroup& group : option_groups()) {
    for (const OptionSpec& spec : group.specs)
      EXPECT_THAT(options_help({.keys = group.name}), HasSubstr(fmt::format("  --{}", spec.name)));
  }
  EXPECT_TRUE(read_file(test::source_path("docs/options.md")).ends_with(options_markdown()))
      << "replace the tables of docs/options.md with the output of `shardtune --options-markdown`";
}

TEST(Options, EveryShippedConfigIsValid) {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test::source_path("configs"))) {
    if (entry.path().extension() != ".yaml") continue;
    EXPECT_NE(parse(read_file(entry.path())).model.model_name_or_path, "") << entry.path();
    ++files;
  }
  EXPECT_GT(files, 5);
}

}  // namespace
}  // namespace shardtune
