#include "io/peft/adapter.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/output_file.h"
#include "io/peft/expert_adapters.h"
#include "io/weights/safetensors.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kInfoFile = "shardtune.json";
constexpr std::string_view kWeightsFile = "adapter_model.safetensors";
constexpr std::string_view kOlderWeightsFile = "adapter_model.bin";

constexpr auto kTextFields = std::to_array<std::pair<const char*, std::string AdapterInfo::*>>({
    {"model_name_or_path", &AdapterInfo::model_name_or_path},
    {"model_revision", &AdapterInfo::model_revision},
    {"task", &AdapterInfo::task},
    {"objective", &AdapterInfo::objective},
    {"ref_adapter", &AdapterInfo::ref_adapter},
    {"quantization", &AdapterInfo::quantization},
    {"dtype", &AdapterInfo::dtype},
    {"prompt_format", &AdapterInfo::prompt_format},
    {"language", &AdapterInfo::language},
    {"speech_task", &AdapterInfo::speech_task},
});
constexpr auto kHashFields = std::to_array<std::pair<const char*, uint64_t AdapterInfo::*>>(
    {{"base_fingerprint", &AdapterInfo::base_fingerprint},
     {"ref_fingerprint", &AdapterInfo::ref_fingerprint}});

void check_lora_pair(const PeftAdapter& adapter, const NamedTensor& tensor, const Path& file) {
  for (const auto& [own, other] : {std::pair{".lora_A.weight", ".lora_B.weight"},
                                   std::pair{".lora_B.weight", ".lora_A.weight"}}) {
    if (!tensor.name.ends_with(own)) continue;
    const std::string module = tensor.name.substr(0, tensor.name.rfind(own));
    if (find_tensor(adapter.tensors, module + other) == nullptr) {
      refuse("{}: it has {} but no {}{}", file.string(), tensor.name, module, other);
    }
    const int64_t rank = adapter.config.rank_of(module);
    const size_t rank_axis = tensor.name.ends_with("A.weight") ? 0 : 1;
    // Experts have their ranks side by side, and only the model knows how many they are.
    if (tensor.shape.size() < 2 || (tensor.shape[rank_axis] != rank && !is_fused_experts(module))) {
      refuse("{}: {} has shape {}, but {} gives it rank {}", file.string(), tensor.name,
             format_shape(tensor.shape), kAdapterConfigFile, rank);
    }
  }
}

// Older releases of PEFT took "norm" to mean input_layernorm too. The tensors show what was saved.
void name_loosely_matched_module(LoraConfig& config, std::string_view tensor_name) {
  const std::string_view module = tensor_name.substr(0, tensor_name.rfind('.'));
  const auto is_suffix = [&](const std::string& name) { return module.ends_with(name); };
  if (!config.saves_whole(module) && std::ranges::any_of(config.modules_to_save, is_suffix)) {
    config.modules_to_save.emplace_back(module);
  }
}

// Until 4.52, transformers named a multimodal model's parts as they are stored.
std::string todays_name(std::string name) {
  for (const auto& [then, now] : std::initializer_list<std::pair<std::string_view, const char*>>{
           {"language_model.model.", "model.language_model."},
           {"language_model.lm_head", "lm_head"},
           {"vision_tower.", "model.vision_tower."},
           {"multi_modal_projector.", "model.multi_modal_projector."}}) {
    if (name.starts_with(then)) return name.replace(0, then.size(), now);
  }
  return name;
}

// PEFT writes a resized embedding that was trained whole twice, once under its wrapper's name.
void drop_second_copies(std::vector<NamedTensor>& tensors) {
  constexpr std::string_view kWrapper = ".modules_to_save";
  std::set<std::string> copies;
  for (const NamedTensor& tensor : tensors) {
    const size_t at = tensor.name.find(kWrapper);
    if (at == std::string::npos) continue;
    const NamedTensor* first =
        find_tensor(tensors, std::string(tensor.name).erase(at, kWrapper.size()));
    if (first != nullptr && first->bytes == tensor.bytes) copies.insert(tensor.name);
  }
  std::erase_if(tensors, [&](const NamedTensor& tensor) { return copies.contains(tensor.name); });
}

}  // namespace

bool PeftAdapter::has_vocabulary() const {
  return std::ranges::any_of(files,
                             [](const auto& file) { return Tokenizer::is_vocabulary(file.first); });
}

AdapterInfo read_adapter_info(const JsonObject& json) {
  AdapterInfo info{.double_quant = json.get<bool>("double_quant", false),
                   .num_labels = json.get<int64_t>("num_labels", 0),
                   .class_names = json.get<std::vector<std::string>>("class_names", {}),
                   .step = json.get<int64_t>("step", 0)};
  for (const auto& [key, field] : kTextFields) info.*field = json.get(key, info.*field);
  for (const auto& [key, field] : kHashFields) {
    const auto digits = json.get<std::string>(key, "0");
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, info.*field, 16).ptr != end) {
      refuse("{}: \"{}\" must be hexadecimal", json.source(), key);
    }
  }
  const auto options = json.get<JsonObject>("options", {});
  for (const std::string& key : options.keys()) info.options[key] = options.get<std::string>(key);
  return info;
}

Json to_json(const AdapterInfo& info) {
  Json json = {{"double_quant", info.double_quant}};
  for (const auto& [key, field] : kTextFields) {
    if (!(info.*field).empty()) json.set(key, info.*field);
  }
  if (info.num_labels > 0) json.set("num_labels", info.num_labels);
  if (!info.class_names.empty()) json.set("class_names", info.class_names);
  for (const auto& [key, field] : kHashFields) {
    if (info.*field != 0) json.set(key, fmt::format("{:016x}", info.*field));
  }
  if (info.step > 0) json.set("step", info.step);
  if (!info.options.empty()) json.set("options", info.options);
  return json;
}

PeftAdapter read_adapter_settings(const Path& folder) {
  const Path config = folder / kAdapterConfigFile;
  PeftAdapter adapter{.config = parse_lora_config(read_file(config), config.string())};
  if (const Path info = folder / kInfoFile; fs::exists(info)) {
    adapter.info = read_adapter_info(JsonObject::read(info));
  }
  std::vector<std::string> names = Tokenizer::file_names();
  names.emplace_back(kModelCardFile);
  for (const std::string& name : names) {
    if (fs::exists(folder / name)) adapter.files.emplace(name, read_file(folder / name));
  }
  return adapter;
}

PeftAdapter read_adapter(const Path& folder) {
  PeftAdapter adapter = read_adapter_settings(folder);
  const bool older = !fs::exists(folder / kWeightsFile) && fs::exists(folder / kOlderWeightsFile);
  const Path file = folder / (older ? kOlderWeightsFile : kWeightsFile);
  for (const NamedTensor& stored : read_tensors(file)) {
    if (!stored.name.starts_with(kPeftPrefix) || !is_floating(stored.dtype)) {
      refuse("{}: {} is not as PEFT writes tensors: floating-point, and named {}...", file.string(),
             stored.name, kPeftPrefix);
    }
    if (!stored.is_finite()) {
      refuse("{}: {} holds NaN or infinite values; the run that wrote it diverged", file.string(),
             stored.name);
    }
    adapter.tensors.push_back(NamedTensor::of_floats(
        todays_name(stored.name.substr(kPeftPrefix.size())), stored.shape, stored.floats()));
  }
  if (adapter.tensors.empty()) refuse("{}: it holds no tensors", file.string());
  drop_second_copies(adapter.tensors);
  for (auto* names : {&adapter.config.target_modules.names, &adapter.config.modules_to_save})
    std::ranges::transform(*names, names->begin(), todays_name);
  for (const NamedTensor& tensor : adapter.tensors) {
    check_lora_pair(adapter, tensor, file);
    name_loosely_matched_module(adapter.config, tensor.name);
  }
  refuse_swapped_experts(adapter, folder / kAdapterConfigFile);
  fuse_expert_adapters(adapter, file);
  return adapter;
}

void write_adapter(const Path& folder, const PeftAdapter& adapter) {
  std::vector<NamedTensor> tensors = adapter.tensors;
  for (NamedTensor& tensor : tensors) {
    if (!tensor.is_finite()) fail("{} is not finite, so the adapter was not saved", tensor.name);
    tensor.name.insert(0, kPeftPrefix);
  }
  for (const auto& [name, text] : adapter.files) {
    if (Path(name).filename() != name && std::ranges::count(Tokenizer::file_names(), name) == 0) {
      refuse("an adapter cannot hold a file named {}", name);
    }
  }
  make_folder(folder);
  const bool replaces = fs::exists(folder / kAdapterConfigFile);
  write_safetensors(folder / kWeightsFile, tensors);
  // What an earlier adapter left would be read as part of this one.
  if (replaces && !adapter.info) fs::remove(folder / kInfoFile);
  for (const std::string& name : Tokenizer::file_names()) {
    if (replaces && !adapter.files.contains(name)) fs::remove(folder / name);
  }
  for (const auto& [name, text] : adapter.files) {
    make_folder((folder / name).parent_path());
    write_file(folder / name, text);
  }
  if (adapter.info) write_json(folder / kInfoFile, to_json(*adapter.info));
  // Last, so that a folder which has it is complete.
  write_file(folder / kAdapterConfigFile, to_json_text(adapter.config));
}

}  // namespace shardtune
