#include "models/model.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "io/weights/stored_quantization.h"
#include "io/weights/weight_store.h"
#include "models/adapter/adaptation.h"
#include "models/family.h"
#include "models/mixture.h"
#include "models/multimodal.h"
#include "models/settings.h"

namespace shardtune {
namespace {

using models::Config;
using models::Family;
using models::Multimodal;

struct FamilyRow {
  std::string_view type;
  Family (*read)(const Config&) = nullptr;
  const char* defaults = "{}";
  bool reads_per_layer_config = false;
};

const auto kFamilies = std::to_array<FamilyRow>({
    {"bert", models::read_bert},
    {"esm", models::read_esm},
    {"gemma2", models::read_gemma2, models::kGemma2Defaults},
    {"gemma3_text", models::read_gemma3, models::kGemma3Defaults},
    {"gemma4_text", models::read_gemma4, models::kGemma4Defaults, true},
    {"gemma4_unified_text", models::read_gemma4, models::kGemma4UnifiedDefaults, true},
    {"gpt2", models::read_gpt2},
    {"gpt_neo", models::read_gpt_neo},
    {"gpt_oss", models::read_gpt_oss, models::kGptOssDefaults},
    {"granite", models::read_granite},
    {"granitemoe", models::read_granitemoe, models::kGraniteMoeDefaults},
    {"llama", models::read_llama},
    {"ministral3", models::read_ministral3, models::kMinistral3Defaults},
    {"mistral", models::read_mistral},
    {"mixtral", models::read_mixtral, models::kMixtralDefaults},
    {"modernbert", models::read_modernbert},
    {"opt", models::read_opt},
    {"phi3", models::read_phi3, models::kPhi3Defaults},
    {"qwen2", models::read_qwen2},
    {"qwen3", models::read_qwen3},
    {"qwen3_5_moe_text", models::read_qwen3_5_moe, models::kQwen35MoeDefaults},
    {"qwen3_5_text", models::read_qwen3_5, models::kQwen35Defaults},
    {"qwen3_moe", models::read_qwen3_moe, models::kQwen3MoeDefaults},
    {"roberta", models::read_roberta},
    {"smollm3", models::read_smollm3},
    {"t5", models::read_t5},
    {"whisper", models::read_whisper},
    {"xlm-roberta", models::read_roberta},
});

// Settings that transformers honours in any family.
void reject_general_features(const Config& config, const FamilyRow& row) {
  config.reject_if_set("pruned_heads", "every layer has all of its heads");
  config.reject_if_set("add_cross_attention", "only T5 and Whisper attend to an encoder");
  if (!row.reads_per_layer_config)
    config.reject_if_set("per_layer_config", "all layers share one shape");
  config.reject_if_set("tie_encoder_decoder", "an encoder and its decoder have their own weights");
  if (!config.get("is_causal", true)) config.reject("is_causal", "a decoder is always causal");
  if (!config.get("token_classification_bias", true))
    config.reject("token_classification_bias", "a token classifier has a bias");
}

const FamilyRow& family_row(const Config& config) {
  const auto* row =
      std::ranges::find(kFamilies, config.get<std::string>("model_type"), &FamilyRow::type);
  if (row != kFamilies.end()) return *row;
  std::vector<std::string> known;
  known.reserve(kFamilies.size() + models::multimodal_rows().size());
  for (const FamilyRow& each : kFamilies) known.emplace_back(each.type);
  for (const Multimodal& each : models::multimodal_rows()) known.emplace_back(each.type);
  std::ranges::sort(known);
  config.reject("model_type", "the families are " + join(known));
}

const Multimodal* find_multimodal(const Config& config) {
  const std::span rows = models::multimodal_rows();
  const auto row =
      std::ranges::find(rows, config.get<std::string>("model_type"), &Multimodal::type);
  return row == rows.end() ? nullptr : &*row;
}

// What the family reads: the text model's settings, with its defaults.
Config family_config(const Config& whole, const Multimodal* multimodal,
                     std::optional<int64_t> vocabulary = {}) {
  const JsonObject text =
      multimodal != nullptr ? models::text_config_of(*multimodal, whole) : JsonObject(whole);
  Json json = text.json();
  if (vocabulary) json.set("vocab_size", *vocabulary);
  const Config config({json, text.source()}, whole.store(),
                      multimodal != nullptr ? std::string(multimodal->text_model) : whole.body());
  return config.with_defaults(family_row(config).defaults);
}

std::vector<std::string> read_class_names(const Config& config) {
  const JsonObject names = config.get("id2label", JsonObject());
  const int64_t count =
      config.is_set("id2label") ? std::ssize(names.keys()) : config.size("num_labels", 2);
  std::vector<std::string> classes;
  for (int64_t id = 0; id < count; ++id) {
    const std::string key = std::to_string(id);
    classes.push_back(names.holds<std::string>(key) ? names.get<std::string>(key) : key);
  }
  return classes;
}

void read_heads(const Config& config, const models::Heads& heads, ModelFacts& facts) {
  for (const auto& [head, spec] : heads) facts.heads.push_back(head);
  if (heads.contains(Head::Vocabulary)) facts.own_head = Head::Vocabulary;
  for (const std::string& name : config.get("architectures", std::vector<std::string>())) {
    const bool per_token = name.ends_with("ForTokenClassification");
    if (!per_token && !name.ends_with("ForSequenceClassification")) continue;
    if (!per_token) facts.problem_type = config.get<std::string>("problem_type", "");
    facts.own_head = per_token ? Head::Token : Head::Sequence;
    facts.class_names = read_class_names(config);
  }
}

Suppressed read_suppressed(const Config& config, int64_t vocabulary) {
  const auto read = [&](std::string_view key) {
    std::vector<int32_t> ids = config.tokens(key);
    std::erase_if(ids, [&](int32_t id) { return id >= vocabulary; });
    return ids;
  };
  return {read("suppress_tokens"), read("begin_suppress_tokens")};
}

// A family's reader leaves its defaults for these in `facts`.
void read_special_tokens(const Config& config, const Path& folder, ModelFacts& facts) {
  facts.bos_id = config.token("bos_token_id");
  facts.pad_id = config.token("pad_token_id", facts.pad_id);
  facts.mask_id = config.token("mask_token_id");
  facts.eos_ids = config.tokens("eos_token_id");
  if (facts.decoder_start_id) {
    facts.decoder_start_id =
        config.token("decoder_start_token_id").value_or(*facts.decoder_start_id);
    if (*facts.decoder_start_id >= facts.vocabulary) {
      refuse("{}: decoder_start_token_id is {}, but vocab_size is {}", config.source(),
             *facts.decoder_start_id, facts.vocabulary);
    }
  }
  const Path file = folder / "generation_config.json";
  const Config generation = std::filesystem::exists(file) ? Config(JsonObject::read(file)) : config;
  facts.suppressed = read_suppressed(generation, facts.vocabulary);
  for (const int32_t id : generation.tokens("eos_token_id")) {
    if (std::ranges::count(facts.eos_ids, id) == 0) facts.eos_ids.push_back(id);
  }
}

// Without the weights, the version tells: transformers has fused experts since its fifth.
bool leaves_experts_dense(const Config& config, const StoredQuantization& quantized) {
  if (quantized.packs_fused_experts()) return false;
  if (config.store() != nullptr) return models::has_fused_experts(config);
  return config.get<std::string>("transformers_version", "") >= "5";
}

std::string base_format(const ModelFacts& facts, const BuildSettings& settings) {
  if (!facts.stored_quantization.empty()) return facts.stored_quantization;
  if (settings.quantization == Quantization::None) return std::string(name_of(settings.dtype));
  const bool is_doubled = settings.double_quant && settings.quantization != Quantization::Int8;
  return fmt::format("{}{}", word_for(kQuantizations, settings.quantization),
                     is_doubled ? " with double quantization" : "");
}

void check_settings(const BuildSettings& settings) {
  if (settings.head == Head::Token && settings.num_labels < 2)
    refuse("num_labels is {}, but a classifier of tokens needs at least 2", settings.num_labels);
}

}  // namespace

struct Model::State {
  Family family;
  Config config;
  const WeightStore* store = nullptr;
  std::optional<StoredQuantization> quantized;
  bool has_dense_experts = false;  // though it is quantized

  std::optional<PackedLayout> stored_layout(const Module& module) const {
    if (module.kind != ModuleKind::Linear && module.kind != ModuleKind::Experts)
      return std::nullopt;
    const std::string& name = module.stored_as.empty() ? module.path : module.stored_as;
    const int64_t rows = module.out_features / module.parts;
    if (store != nullptr) return store->packed_layout(name, rows, module.in_features, module.slab);
    if (!quantized || !module.quantizable) return std::nullopt;
    if (has_dense_experts && module.kind == ModuleKind::Experts) return std::nullopt;
    return quantized->layout_of(name, rows, module.in_features);
  }

  Treatment treat(const Module& module, const BuildSettings& settings, const LoraConfig* adapter,
                  bool was_saved) const {
    Treatment treatment;
    if (module.is_head && is_classifier(settings.head)) {
      treatment.trained_whole = true;
    } else if (adapter != nullptr) {
      treatment = models::treatment_of(module, {*adapter, was_saved});
    }
    const std::optional<PackedLayout> stored = stored_layout(module);
    if (stored && treatment.trained_whole) {
      refuse(
          "{} is stored quantized, so it cannot be trained whole; give it an adapter with "
          "lora_target_modules, or use the unquantized model",
          module.path);
    }
    const bool quantize = module.quantizable && !quantized && !treatment.trained_whole;
    treatment.layout = stored.value_or(
        layout_for(quantize ? settings.quantization : Quantization::None, settings.double_quant,
                   module.out_features / module.parts, module.in_features, settings.dtype));
    return treatment;
  }

  HeadInput run(Scope root, const BuildSettings& settings) const {
    const models::HeadSpec& head = family.heads.at(settings.head);
    const Value states = family.body(root);
    const Value rows = head.reads_mean ? root.labelled_means(states) : root.labelled_rows(states);
    return {.name = head.name,
            .rows = head.before ? head.before(root, rows) : rows,
            .classes = is_classifier(settings.head) ? settings.num_labels : family.facts.vocabulary,
            .options = head.options};
  }
};

Model::Model(const Path& folder, const WeightStore* store, VocabularySize vocabulary) {
  const Config whole(JsonObject::read(folder / "config.json"), store);
  const Multimodal* multimodal = find_multimodal(whole);
  const int64_t own_rows = family_config(whole, multimodal).size("vocab_size");
  const Config config = family_config(
      whole, multimodal, vocabulary.exactly.value_or(std::max(own_rows, vocabulary.at_least)));
  reject_general_features(config, family_row(config));
  State state{family_row(config).read(config), config, store, StoredQuantization::read(folder)};
  if (multimodal != nullptr) models::wrap(*multimodal, state.family);
  ModelFacts& facts = state.family.facts;
  facts.family = whole.get<std::string>("model_type");
  facts.vocabulary = config.size("vocab_size");
  facts.added_rows = facts.vocabulary - own_rows;
  if (facts.source == Source::Audio && vocabulary.at_least > own_rows)
    refuse("added_tokens: Whisper takes any token after its last for a timestamp; remove the key");
  facts.initializer_range =
      static_cast<float>(config.get("initializer_range", config.get("init_std", 0.02)));
  if (state.quantized) facts.stored_quantization = state.quantized->describe();
  if (facts.has_experts && state.quantized && leaves_experts_dense(whole, *state.quantized)) {
    state.has_dense_experts = true;
    log::warn(
        "this folder's experts, most of its weights, are not quantized; the unquantized model with "
        "quantization: nf4 takes far less memory");
  }
  if (facts.has_experts && config.get("output_router_logits", false))
    facts.own_balance_weight = config.get("router_aux_loss_coef", 0.001);
  read_heads(whole, state.family.heads, facts);
  read_special_tokens(config, folder, facts);
  if (whole.is_set("auto_map")) {
    log::warn(
        "{} names Python code of its own (auto_map), which is not run: the model is read as a "
        "plain {}",
        whole.source(), facts.family);
  }
  state_ = std::make_shared<const State>(std::move(state));
}

const ModelFacts& Model::facts() const { return state_->family.facts; }
const Config& Model::config() const { return state_->config; }

BuiltModel Model::build(const BuildSettings& settings,
                        const std::function<void(const Network&)>& end) const {
  check_settings(settings);
  const auto completed = [&](const LoraConfig* config) {
    return config == nullptr ? nullptr
                             : std::make_shared<const LoraConfig>(
                                   models::complete(*config, facts(), settings.peft_task_type));
  };
  const auto adapter = completed(settings.adapter);
  // A new adapter adds nothing, with or without dropout. As the reference it keeps that, since an
  // FP8 row is scaled together with its thin columns, and both passes should round alike.
  auto reference = adapter;
  if (settings.reference != nullptr) {
    LoraConfig frozen = *settings.reference;
    frozen.dropout = 0;
    reference = completed(&frozen);
  }
  if (!adapter && is_classifier(settings.head) && facts().class_names.empty()) {
    log::warn(
        "the model has no trained classifier, so its head is random; give an adapter with "
        "adapter_name_or_path");
  }

  BuiltModel built{.base_format = base_format(facts(), settings)};
  built.graph = build_graph(
      [&](Scope root) {
        end({root, [&] { return state_->run(root, settings); }});
        if (settings.balance_weight && !root.add_balance_loss(settings.balance_weight))
          refuse("router_aux_loss_coef: this {} model has no experts to balance; remove it",
                 facts().family);
      },
      settings.dtype,
      [&](const Module& module) {
        const bool was_saved = settings.adapter_was_saved;
        if (module.of_reference)
          return state_->treat(module, settings, reference.get(),
                               was_saved || settings.reference != nullptr);
        built.modules.push_back(
            {module, state_->treat(module, settings, adapter.get(), was_saved)});
        return built.modules.back().treatment;
      });
  if (!adapter) return built;

  if (!settings.adapter_was_saved) models::check_names(*adapter, built.modules);
  models::check_outcome(*adapter, weights_of(*built.graph));
  built.adapter =
      std::make_shared<const LoraConfig>(models::spelled_out(*adapter, built.modules, facts()));
  return built;
}

}  // namespace shardtune
