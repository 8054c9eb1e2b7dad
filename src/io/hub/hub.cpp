#include "io/hub/hub.h"

#include "core/error.h"
#include "core/log.h"
#include "io/hub/snapshot.h"
#include "io/weights/weight_files.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

constexpr RepositoryKind kModels{"model", "config.json"};
constexpr RepositoryKind kAdapters{"model", "adapter_config.json"};

// Returns whether there is a vocabulary. That comes last, so that a cache which has it has the
// rest.
bool fetch_tokenizer(HubSnapshot& snapshot) {
  for (const char* file :
       {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
        "preprocessor_config.json", "processor_config.json", "normalizer.json", "merges.txt"}) {
    snapshot.have(file);
  }
  bool found = false;
  for (const char* file :
       {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"}) {
    found |= snapshot.have(file);
  }
  return found;
}

bool is_folder(std::string_view name_or_path) {
  const Path path(name_or_path);
  if (fs::is_regular_file(path)) {
    refuse("{}: it is a file; name the folder that holds it and its settings", name_or_path);
  }
  return fs::is_directory(path);
}

}  // namespace

ModelFolder fetch_model(std::string_view name_or_path, std::string_view revision,
                        const HubRequest& request) {
  if (is_folder(name_or_path)) return {.path = name_or_path};
  HubSnapshot snapshot(kModels, name_or_path, revision, request.on_progress);
  for (const char* file : {"generation_config.json", "quantize_config.json", "quant_config.json"}) {
    snapshot.have(file);
  }
  // Tokenized rows need no tokenizer, so it is for the tokenizer's reader to refuse.
  if (request.tokenizer && !fetch_tokenizer(snapshot) &&
      !snapshot.is_known_absent("tokenizer.json")) {
    log::warn("{}: no tokenizer is cached; `shardtune prepare` fetches it, given network access",
              snapshot.folder().string());
  }
  const auto have = [&](const std::string& file) {
    if (snapshot.have(file)) return true;
    if (file.find("-of-") != std::string::npos) snapshot.check_online(file);  // a shard
    return false;
  };
  if (request.weights && find_weight_files(snapshot.folder(), have).names.empty()) {
    snapshot.refuse_absence("model.safetensors or pytorch_model.bin");
  }
  return snapshot.finish();
}

ModelFolder fetch_adapter(std::string_view name_or_path) {
  if (is_folder(name_or_path)) return {.path = name_or_path};
  HubSnapshot snapshot(kAdapters, name_or_path, "", {});
  snapshot.have("shardtune.json");
  fetch_tokenizer(snapshot);
  if (!snapshot.have("adapter_model.safetensors") && !snapshot.have("adapter_model.bin")) {
    snapshot.refuse_absence("adapter_model.safetensors");
  }
  return snapshot.finish();
}

}  // namespace shardtune
