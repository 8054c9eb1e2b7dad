#include "io/weights/weight_files.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"

namespace shardtune {
namespace {

WeightFiles read_shard_index(const Path& path) {
  WeightFiles files;
  const auto map = JsonObject::read(path, Json::Keys::Sorted).get<JsonObject>("weight_map");
  for (const auto& [tensor, shard] : map.json().members()) {
    const std::string name = shard.as<std::string>().value_or("");
    if (Path(name).filename() != name || name.empty() || name.starts_with('.')) {
      refuse("{}: the shard \"{}\" is not a file beside it", path.string(), name);
    }
    files.index[tensor] = name;
    if (std::ranges::count(files.names, name) == 0) files.names.push_back(name);
  }
  std::ranges::sort(files.names);
  return files;
}

std::vector<std::string> candidate_names(const Path& folder) {
  std::vector<std::string> names = {"model.safetensors", "pytorch_model.bin"};
  // AutoGPTQ names the file after its settings.
  if (const Path path = folder / "quantize_config.json"; std::filesystem::exists(path)) {
    const auto json = JsonObject::read(path);
    const std::string usual = fmt::format("gptq_model-{}bit-{}g", json.get<int64_t>("bits", 4),
                                          json.get<int64_t>("group_size", -1));
    const Path stem = Path(json.get<std::string>("model_file_base_name", usual)).filename();
    for (const char* extension : {".safetensors", ".bin"})
      names.push_back(stem.string() + extension);
  }
  return names;
}

}  // namespace

WeightFiles find_weight_files(const Path& folder,
                              const std::function<bool(const std::string&)>& have) {
  for (const std::string& name : candidate_names(folder)) {
    if (have(name)) return {.names = {name}};
    const std::string index = name + ".index.json";
    if (!have(index)) continue;
    WeightFiles files = read_shard_index(folder / index);
    for (const std::string& shard : files.names) {
      if (!have(shard)) {
        refuse("{}: {} lists this shard, but it is missing; download or copy the model again",
               (folder / shard).string(), index);
      }
    }
    return files;
  }
  return {};
}

}  // namespace shardtune
