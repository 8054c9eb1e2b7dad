#pragma once
// An adapter folder: PEFT's two files, and what else is needed to use them.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "core/json.h"
#include "io/peft/lora_config.h"
#include "io/tensor.h"

namespace shardtune {

// shardtune.json. Fields are named and spelled as the options that they supply defaults for; an
// empty one is left out.
struct AdapterInfo {
  std::string model_name_or_path;
  std::string model_revision;
  std::string task;
  std::string objective = "sft";  // which the first release did not record
  std::string ref_adapter;
  std::string quantization;
  bool double_quant = false;
  std::string dtype;
  std::string prompt_format;
  std::string language;
  std::string speech_task;
  int64_t num_labels = 0;
  std::vector<std::string> class_names;
  uint64_t base_fingerprint = 0;  // WeightStore's; 0 if unknown
  int64_t step = 0;               // of the run; 0 if unknown
  uint64_t ref_fingerprint = 0;   // of ref_adapter's tensors
  // Any further options, as text.
  std::map<std::string, std::string> options;

  bool operator==(const AdapterInfo&) const = default;
};

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kModelCardFile = "README.md";

struct PeftAdapter {
  LoraConfig config;
  std::optional<AdapterInfo> info;  // absent if another tool wrote the folder
  // In fp32, named without PEFT's "base_model.model." and shaped as PEFT stores them:
  // "model.layers.0.self_attn.q_proj.lora_A.weight", "score.weight".
  std::vector<NamedTensor> tensors;
  // Other files by name. Reading finds a tokenizer's, the chat template and the model card.
  std::map<std::string, std::string> files;

  // Whether the files hold a whole tokenizer, and not its settings or its template alone.
  bool has_vocabulary() const;

  bool operator==(const PeftAdapter&) const = default;
};

// Refuses a folder that is no LoRA adapter, and tensors that are not finite or contradict the
// config. The second form leaves `tensors` empty, and needs no weights file.
PeftAdapter read_adapter(const Path& folder);
PeftAdapter read_adapter_settings(const Path& folder);

// Makes the folder if need be, and replaces an adapter that is there. Each file is whole or absent.
void write_adapter(const Path& folder, const PeftAdapter& adapter);

inline constexpr std::string_view kPeftPrefix = "base_model.model.";

AdapterInfo read_adapter_info(const JsonObject& json);
Json to_json(const AdapterInfo& info);

}  // namespace shardtune
