// Reading config.json, and applying an adapter's settings.

#include <algorithm>

#include "data/request.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"
#include "models/reference_case.h"
#include "ops/scope.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

// A fixture's config.json with more entries; the last of two alike wins.
Model edited(const std::string& name, const std::string& entries,
             const WeightStore* store = nullptr) {
  std::string text = read_file(model_fixture(name) / "config.json");
  text.insert(text.rfind('}'), "," + entries);
  const TemporaryFolder folder;
  folder.write("config.json", text);
  return Model(folder.path(), store);
}

// For the task that the model has if none is named.
BuiltModel build(const Model& model, const BuildSettings& settings = {},
                 const std::string& task = "") {
  const ObjectiveRow& row = choose_row({.task = task}, model.facts(), {});
  return build_for(*row.make({row, model.facts()}), model, settings);
}

BuiltModel adapt(const std::string& name, const LoraConfig& adapter, BuildSettings settings = {}) {
  settings.adapter = &adapter;
  return build(Model(model_fixture(name)), settings);
}

LoraConfig targeting(std::vector<std::string> names, std::vector<std::string> whole = {}) {
  return {.target_modules = {.names = std::move(names)}, .modules_to_save = std::move(whole)};
}

Treatment treatment_of(const BuiltModel& built, const std::string& path) {
  for (const TreatedModule& each : built.modules) {
    if (each.module.path == path) return each.treatment;
  }
  fail("no module {}", path);
}

bool reads(const BuiltModel& built, const std::string& tensor) {
  return std::ranges::count(weights_of(*built.graph), tensor, &Weight::source) > 0;
}

TEST(Config, AnythingThatWeWouldComputeWronglyIsRefusedByName) {
  struct Bad {
    const char* model;
    const char* entries;
    const char* named;
  };
  for (const Bad& bad : std::initializer_list<Bad>{
           {"llama", R"("model_type": "mamba")", "mamba"},
           {"llama", R"("rope_parameters": {"rope_type": "longrope"})", "longrope"},
           {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
           {"llama", R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "low_freq_factor"},
           {"llama", R"("rope_parameters": {"full_attention": {}})", "full_attention"},
           {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {"llama", R"("hidden_act": "relu2")", "relu2"},
           {"llama", R"("is_causal": false)", "is_causal"},
           {"llama", R"("num_key_value_heads": 3)", "num_key_value_heads"},
           {"llama", R"("head_dim": 15)", "even head size"},
           {"llama", R"("hidden_size": "64")", "hidden_size"},
           {"llama", R"("vocab_size": 0)", "vocab_size"},
           {"llama", R"("num_hidden_layers": 100000)", "num_hidden_layers"},
           {"llama", R"("rms_norm_eps": -1)", "rms_norm_eps"},
           {"qwen2", R"("layer_types": ["full_attention"])", "layer_types"},
           {"qwen3", R"("layer_types": ["full_attention", "linear_attention"])", "layer_types"},
           {"gemma2", R"("final_logit_softcapping": -1)", "final_logit_softcapping"},
           {"gemma4_experts", R"("use_bidirectional_attention": "all")", "use_bidirectional"},
           {"gemma4_experts", R"("num_kv_shared_layers": 1)", "num_kv_shared_layers"},
           {"gemma4_experts", R"("per_layer_config": {"0": {"sliding_window": 2}})",
            "sliding_window"},
           {"gemma4_experts",
            R"("hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 9)",
            "vocab_size_per_layer_input"},
           {"mixtral", R"("router_jitter_noise": 0.1)", "router_jitter_noise"},
           {"mixtral", R"("num_experts_per_tok": 9)", "num_experts_per_tok"},
           {"qwen3_5_moe_text", R"("layer_types": ["full_attention", "sliding_attention"])",
            "layer_types"},
           {"qwen3_5_moe_text", R"("linear_num_key_heads": 3)", "linear_num_key_heads"},
           {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional"},
           {"gemma3_text", R"("rope_parameters": {"rope_theta": 10})", "rope_theta"},
           {"gemma3", R"("text_config": {"model_type": "gpt2"})", "gemma3_text"},
           {"ministral3", R"("rope_parameters": {"rope_theta": 10})", "llama_4_scaling_beta"},
           {"phi3", R"("rope_scaling": {"type": "yarn", "long_factor": [2]})", "long_factor"},
           {"phi3", R"("rope_scaling": {"type": "linear", "factor": 2})", "linear"},
           {"phi3", R"("rope_parameters": {"partial_rotary_factor": 1.5})",
            "partial_rotary_factor"},
           {"modernbert", R"("classifier_pooling": "max")", "classifier_pooling"},
           {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
           {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
           {"gpt2", R"("n_head": 3)", "n_head"},
           {"gpt_neo", R"("attention_layers": ["global", "sparse"])", "sparse"},
           {"gpt_neo", R"("attention_layers": null, "attention_types": [1])", "attention_types"},
           {"opt", R"("layer_norm_elementwise_affine": false)", "layer_norm_elementwise_affine"},
           {"esm", R"("position_embedding_type": "relative_key")", "relative_key"},
           {"esm", R"("is_folding_model": true)", "is_folding_model"},
           {"t5", R"("relative_attention_num_buckets": 2)", "relative_attention_num_buckets"},
           {"whisper", R"("decoder_start_token_id": 67)", "decoder_start_token_id"}}) {
    EXPECT_THAT(refusal_of([&] { edited(bad.model, bad.entries); }),
                AllOf(HasSubstr("config.json"), HasSubstr(bad.named)))
        << bad.entries;
  }
}

TEST(Config, FactsFollowTheFamily) {
  EXPECT_EQ(Model(model_fixture("llama")).facts().own_head, Head::Vocabulary);
  EXPECT_EQ(Model(model_fixture("esm")).facts().own_head, std::nullopt);
  EXPECT_EQ(Model(model_fixture("esm_absolute")).facts().max_positions, 64);
  EXPECT_EQ(Model(model_fixture("t5")).facts().max_positions, 0);
  EXPECT_EQ(Model(model_fixture("whisper_30s")).facts().source_rows, 1500);
  EXPECT_EQ(edited("llama", R"("pad_token_id": -1)").facts().pad_id, std::nullopt);
  EXPECT_EQ(
      edited("qwen2", R"("rope_scaling": {"type": "yarn", "factor": 4})").facts().max_positions,
      4096);
}

TEST(Config, AMultimodalOneTakesItsTextModelsDefaultsAndItsOwnEndTokens) {
  const Model model = edited("gemma3", R"("text_config": {}, "eos_token_id": [1, 106])");
  EXPECT_EQ(model.facts().vocabulary, 262208);
  EXPECT_EQ(model.facts().max_positions, 131072);
  EXPECT_THAT(model.facts().eos_ids, ElementsAre(1, 106));
  EXPECT_FALSE(reads(build(model), "lm_head.weight"));
}

TEST(Config, WithoutWeightsOrAWordOnTyingMistral3IsPlannedWithItsOwnHead) {
  EXPECT_TRUE(reads(build(edited("mistral3", R"("tie_word_embeddings": null)")), "lm_head.weight"));
}

TEST(Config, NullRopeSettingsAreTheFamilysDefaults) {
  EXPECT_EQ(edited("ministral3", R"("rope_parameters": null)").facts().max_positions, 262144);
}

TEST(Config, AStoredClassifierGivesItsTaskAndClassNames) {
  const Model model = edited(
      "esm", R"("architectures": ["EsmForTokenClassification"], "id2label": {"1": "H", "0": "C"})");
  EXPECT_EQ(model.facts().own_head, Head::Token);
  EXPECT_THAT(model.facts().class_names, ElementsAre("C", "H"));
}

TEST(Config, EndTokensComeFromTheGenerationConfigToo) {
  const TemporaryFolder folder;
  folder.write("config.json", read_file(model_fixture("llama") / "config.json"));
  folder.write("generation_config.json", R"({"eos_token_id": [7, 2]})");
  EXPECT_THAT(Model(folder.path()).facts().eos_ids, ElementsAre(2, 7));
}

TEST(Tying, AStoredHeadIsUsedIfItDiffersFromTheEmbeddingOrStandsAlone) {
  const auto built_with = [](bool keep_embedding, bool change_head) {
    std::vector<NamedTensor> tensors = read_tensors(model_fixture("qwen2") / "model.safetensors");
    auto& embedding = *std::ranges::find(tensors, "model.embed_tokens.weight", &NamedTensor::name);
    NamedTensor head = embedding;
    head.name = "lm_head.weight";
    if (change_head) head.bytes.back() ^= std::byte{1};
    if (!keep_embedding) embedding.name = "unused";
    tensors.push_back(head);
    const TemporaryFolder folder;
    folder.write("config.json", read_file(model_fixture("qwen2") / "config.json"));
    write_safetensors(folder / "model.safetensors", tensors);
    const WeightStore store(folder.path());
    const BuiltModel built = build(Model(folder.path(), &store));
    return std::pair(reads(built, "model.embed_tokens.weight"), reads(built, "lm_head.weight"));
  };
  EXPECT_EQ(built_with(true, false), std::pair(true, false));
  EXPECT_EQ(built_with(true, true), std::pair(true, true));
  EXPECT_EQ(built_with(false, false), std::pair(false, true));
}

TEST(Tying, FlanT5KeepsItsHeadInEitherSpellingEvenWithoutWeights) {
  EXPECT_FALSE(reads(build(Model(model_fixture("t5"))), "lm_head.weight"));
  EXPECT_TRUE(reads(build(Model(model_fixture("flan_t5"))), "lm_head.weight"));
  const std::string newer = R"("tie_word_embeddings": true, "scale_decoder_outputs": false)";
  const WeightStore store(model_fixture("flan_t5"));
  EXPECT_TRUE(reads(build(edited("flan_t5", newer)), "lm_head.weight"));
  EXPECT_TRUE(reads(build(edited("flan_t5", newer, &store)), "lm_head.weight"));
}

TEST(Adapting, AllLinearIsSpelledOutAndLeavesHeadsAlone) {
  const BuiltModel built =
      adapt("esm", targeting({"all-linear"}), {.quantization = Quantization::Nf4});
  EXPECT_THAT(built.adapter->target_modules.names,
              UnorderedElementsAre("query", "key", "value", "dense"));
  EXPECT_THAT(built.adapter->modules_to_save, ElementsAre("classifier"));
  EXPECT_EQ(built.adapter->task_type, "SEQ_CLS");
  const Treatment head = treatment_of(built, "classifier.dense");
  EXPECT_TRUE(head.trained_whole);
  EXPECT_FALSE(head.adapter);
  EXPECT_EQ(head.layout.format, Format::Dense);
  EXPECT_FALSE(treatment_of(adapt("llama", targeting({"all-linear"})), "lm_head").adapter);
}

TEST(Adapting, InAMultimodalModelEveryNameBecomesAWholePath) {
  LoraConfig adapter = targeting({"q_proj"}, {"norm"});
  adapter.layers_to_transform = {1};
  const BuiltModel built = adapt("mistral3", adapter);
  EXPECT_THAT(built.adapter->target_modules.names,
              ElementsAre("model.language_model.layers.1.self_attn.q_proj"));
  EXPECT_THAT(built.adapter->modules_to_save, ElementsAre("model.language_model.norm"));
}

TEST(Adapting, DefaultTargetsArePefts) {
  EXPECT_THAT(refusal_of([] { adapt("phi3", {}); }), HasSubstr("PEFT has no default for phi3"));
  const BuiltModel gpt2 = adapt("gpt2", {});
  EXPECT_THAT(gpt2.adapter->target_modules.names, ElementsAre("c_attn"));
  EXPECT_TRUE(gpt2.adapter->fan_in_fan_out);
  const BuiltModel whisper = adapt("whisper", targeting({"peft-default"}));
  EXPECT_THAT(whisper.adapter->target_modules.names, ElementsAre("q_proj", "v_proj"));
  EXPECT_THAT(whisper.adapter->task_type, IsEmpty());
}

TEST(Adapting, ANameThatMatchesNothingIsRefusedUnlessTheAdapterWasSaved) {
  const LoraConfig misspelt = targeting({"q_proj", "v_porj"});
  EXPECT_THAT(refusal_of([&] { adapt("llama", misspelt); }),
              AllOf(HasSubstr("v_porj"), HasSubstr("did you mean v_proj?")));
  EXPECT_EQ(refusal_of([&] { adapt("llama", misspelt, {.adapter_was_saved = true}); }),
            "(accepted)");
  EXPECT_THAT(refusal_of([] { adapt("llama", targeting({"q_proj"}, {"wte"})); }),
              AllOf(HasSubstr("modules_to_save"), HasSubstr("embed_tokens")));
  EXPECT_THAT(refusal_of([] { adapt("llama", {.target_modules = {.pattern = "q_proj"}}); }),
              HasSubstr("no module with an adapter"));
}

TEST(Adapting, WhatCannotBeTrainedThatWayIsRefusedWithTheFix) {
  EXPECT_THAT(refusal_of([] { adapt("llama", targeting({"norm"})); }),
              HasSubstr("move norm to modules_to_save"));
  EXPECT_THAT(refusal_of([] { adapt("whisper", targeting({"fc1"}, {"conv1"})); }),
              HasSubstr("conv1, which always stays frozen"));
  EXPECT_THAT(refusal_of([] { adapt("t5", targeting({"wo"}, {"SelfAttention"})); }),
              HasSubstr("relative_attention_bias"));
  EXPECT_THAT(refusal_of([] { build(Model(model_fixture("opt")), {}, "token_classification"); }),
              HasSubstr("it has causal_lm, sequence_classification"));
  EXPECT_THAT(refusal_of([] { adapt("mixtral", targeting({"q_proj"}, {"experts"})); }),
              HasSubstr("gate_up_proj, which always stays frozen"));
  EXPECT_THAT(refusal_of([] {
                adapt("qwen3_moe", targeting({"gate_proj", "down_proj"}));
              }),
              HasSubstr("name both gate_proj and up_proj"));
}

TEST(Adapting, AQuantizedFolderIsPlannedAsItIsStored) {
  const Model model(source_path("configs/shapes/tinyllama-gptq"));
  const BuiltModel built = build(model, {.quantization = Quantization::Nf4});
  const PackedLayout layout = treatment_of(built, "model.layers.3.mlp.up_proj").layout;
  EXPECT_EQ(layout.format, Format::Affine);
  EXPECT_EQ(layout.group, 128);
  EXPECT_EQ(treatment_of(built, "lm_head").layout.format, Format::Dense);
  const LoraConfig whole = targeting({"q_proj"}, {"up_proj"});
  EXPECT_THAT(refusal_of([&] { build(model, {.adapter = &whole}); }),
              HasSubstr("stored quantized"));
}

}  // namespace
}  // namespace shardtune::test
