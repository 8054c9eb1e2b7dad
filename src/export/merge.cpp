#include "export/merge.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/output_file.h"
#include "core/regex.h"
#include "export/gguf/gguf.h"
#include "export/parameters.h"
#include "export/serving.h"
#include "export/tensors.h"
#include "io/weights/stored_quantization.h"
#include "io/weights/weight_store.h"
#include "setup/adapter_options.h"
#include "setup/own_tokenizer.h"
#include "text/chat.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

// The type that was asked for; else the run's, if that has 16 bits; else that of the base.
DType choose_dtype(const Setup& setup, const JsonObject& config) {
  if (const std::optional<DType> asked = setup.options.compute.dtype) return *asked;
  const std::string trained = setup.adapter->info.value_or(AdapterInfo{}).dtype;
  const auto stored = config.get("dtype", config.get<std::string>("torch_dtype", ""));
  if (trained == "fp32") {
    log::warn(
        "the run was in fp32, so rounding to 16 bits may change its scores; "
        "--dtype fp32 keeps them");
  }
  return trained == "fp16" || (trained != "bf16" && stored == "float16") ? DType::F16 : DType::BF16;
}

// Sets a key of the text model, which a multimodal one keeps apart.
void set_text_key(const Setup& setup, Json& config, const std::string& key, const Json& value) {
  if (!setup.model.facts().is_multimodal()) return config.set(key, value);
  Json text = JsonObject(config, "config.json").get<Json>("text_config");
  text.set(key, value);
  config.set("text_config", text);
}

void describe_classifier(const Setup& setup, const JsonObject& original, Json& config) {
  const ModelFacts& facts = setup.model.facts();
  const std::string family = !facts.classifier_stem.empty()
                                 ? facts.classifier_stem
                                 : Regex(R"(\["(\w+?)(?:For[A-Z]|LMHead|Model))")
                                       .match_start(original.text_of("architectures"), 1)
                                       .value_or(facts.family);
  const bool per_token = setup.objective->row().head == Head::Token;
  config.set("architectures", Json::array({fmt::format("{}For{}Classification", family,
                                                       per_token ? "Token" : "Sequence")}));
  const std::vector<std::string>& names = setup.options.data.class_names;
  const int64_t count = setup.options.data.num_labels.value_or(2);
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) config.erase(key);
  Json id2label;
  Json label2id;
  for (int64_t id = 0; id < count; ++id) {
    const std::string name = names.empty() ? fmt::format("LABEL_{}", id) : names.at(id);
    id2label.set(std::to_string(id), name);
    label2id.set(name, id);
  }
  config.set("id2label", id2label);
  config.set("label2id", label2id);
  std::string_view problem_type = setup.objective->row().problem_type;
  if (problem_type.empty()) problem_type = count == 1 ? data::kRegression : data::kSingleLabel;
  if (!per_token) config.set("problem_type", problem_type);
  if (const std::optional<int32_t> pad = setup.objective->pad_id(tokenizer_of(setup).get()))
    set_text_key(setup, config, "pad_token_id", *pad);
}

// T5 scales what enters its head only while the head is tied, so the factor moves into the head.
void untie_head(const Setup& setup, const JsonObject& original, MergedTensors& merged,
                Json& config) {
  config.set("tie_word_embeddings", false);
  set_text_key(setup, config, "tie_word_embeddings", false);
  if (original.get<std::string>("model_type") != "t5" ||
      !original.get("scale_decoder_outputs", true)) {
    return;
  }
  config.set("scale_decoder_outputs", false);
  PendingTensor& head = *std::ranges::find(merged.tensors, "lm_head.weight", &PendingTensor::name);
  head.values = [unscaled = head.values, width = static_cast<float>(head.shape[1])] {
    std::vector<float> values = unscaled();
    for (float& value : values) value /= std::sqrt(width);
    return values;
  };
}

// A multimodal config may say the same of each of its parts.
Json stored_plainly(const JsonObject& original, DType dtype) {
  Json config = original.json();
  for (const char* key : kQuantizationKeys) config.erase(key);
  const char* type = dtype == DType::F32 ? "float32" : dtype == DType::F16 ? "float16" : "bfloat16";
  config.set("torch_dtype", type);
  config.set("dtype", type);
  for (const char* part : {"text_config", "vision_config"}) {
    if (original.has(part)) config.set(part, stored_plainly(original.get<JsonObject>(part), dtype));
  }
  return config;
}

Json merged_config(const Setup& setup, const JsonObject& original, DType dtype) {
  Json config = stored_plainly(original, dtype);
  for (const char* key : {"_name_or_path", "auto_map"}) config.erase(key);
  set_text_key(setup, config, "vocab_size", setup.model.facts().vocabulary);
  config.set(kMergedInfoKey, to_json(merged_info_of(setup)));
  if (is_classifier(setup.objective->row().head)) describe_classifier(setup, original, config);
  return config;
}

void write_input_settings(const Setup& setup, const std::optional<ChatTemplate>& chat,
                          const Path& to) {
  std::map<std::string, std::string> files = tokenizer_files_in(setup.tokenizer_folder);
  if (chat) set_chat_template(files, chat->source);
  for (const char* name :
       {"preprocessor_config.json", "processor_config.json", "normalizer.json"}) {
    if (fs::exists(setup.folder / name)) files[name] = read_file(setup.folder / name);
  }
  for (const auto& [name, contents] : files) write_file(to / name, contents);
}

// So that the merged model stops where `predict` does.
void write_generation_settings(const Setup& setup, const std::optional<ChatTemplate>& chat,
                               const Path& to) {
  if (!setup.objective->generates()) return;
  const Options& options = setup.options;
  const ModelFacts& facts = setup.model.facts();
  const Path file = setup.folder / "generation_config.json";
  const JsonObject original = fs::exists(file) ? JsonObject::read(file) : JsonObject();
  Json settings = original.json();
  if (const std::vector<int32_t> ids = end_ids(setup, chat); !ids.empty())
    settings.set("eos_token_id", ids.size() == 1 ? Json(ids[0]) : Json(ids));
  for (const auto& [key, id] : {std::pair{"bos_token_id", facts.bos_id},
                                {"pad_token_id", facts.pad_id},
                                {"decoder_start_token_id", facts.decoder_start_id}}) {
    if (id && !original.contains(key)) settings.set(key, *id);
  }
  for (const auto& [key, ids] : {std::pair{"suppress_tokens", facts.suppressed.always},
                                 {"begin_suppress_tokens", facts.suppressed.at_start}}) {
    if (!ids.empty()) settings.set(key, options.data.suppress_tokens ? Json(ids) : Json());
  }
  if (!options.data.language.empty() && original.contains("lang_to_id")) {
    settings.set("language", options.data.language);
    settings.set("task", word_for(data::kSpeechTasks, options.data.speech_task));
    settings.erase("forced_decoder_ids");
  }
  settings.erase(
      "_from_model_config");  // With it, transformers may rebuild these from config.json.
  write_json(to / "generation_config.json", settings);
}

Setup open_base(const Options& options) {
  Setup setup = set_up(options, {.use = Use::Export, .tokenizer = true, .weights = true});
  if (!setup.store)
    refuse("the adapter's base was random (random_init), so there is nothing to merge into");
  const std::string& stored = setup.model.facts().stored_quantization;
  if (!stored.empty() || setup.options.model.quantization != Quantization::None) {
    log::info("the adapter is added to the base's unpacked values ({})",
              stored.empty() ? word_for(kQuantizations, setup.options.model.quantization) : stored);
  }
  return setup;
}

void write_folder(const Setup& setup, const BuiltModel& built, const Path& to) {
  const auto original = JsonObject::read(setup.folder / "config.json");
  const DType dtype = choose_dtype(setup, original);
  Json config = merged_config(setup, original, dtype);
  MergedTensors merged = merged_tensors(setup, built);
  if (merged.head_was_untied) untie_head(setup, original, merged, config);
  const std::optional<ChatTemplate> chat = served_template(setup);
  write_input_settings(setup, chat, to);
  write_generation_settings(setup, chat, to);
  write_weights(to, merged.tensors, dtype);
  // Last, so that what a killed merge leaves does not load.
  write_json(to / "config.json", config);
}

}  // namespace

void merge(const Options& options) {
  const Path to = options.command.to;
  if (options.command.format == ExportFormat::Gguf) {
    gguf::check_destination(to);
    return gguf::write_model(open_base(options));
  }
  const bool existed = fs::exists(to);
  if (existed && !(fs::is_directory(to) && fs::is_empty(to))) {
    refuse("to: {} is in use; give a new or empty folder", to.string());
  }

  const Setup setup = open_base(options);
  const BuiltModel built = build_adapted(setup);
  make_folder(to);
  try {
    write_folder(setup, built, to);
  } catch (...) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(to, ignored)) fs::remove(entry, ignored);
    if (!existed) fs::remove(to, ignored);
    throw;
  }
}

}  // namespace shardtune
