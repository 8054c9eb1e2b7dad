#include "io/peft/saved_embeddings.h"

#include <algorithm>
#include <map>

#include "core/regex.h"
#include "io/weights/weight_store.h"

namespace shardtune {
namespace {

std::string module_of(const std::string& tensor_name) {
  return tensor_name.substr(0, tensor_name.rfind('.'));
}

// By their names in the base. A frozen original comes before the trained copy of its module.
std::map<std::string, const NamedTensor*> embeddings_of(const PeftAdapter& adapter) {
  const Regex names(
      R"((.*\.)?(embed_tokens|wte|word_embeddings|tok_embeddings|shared|lm_head|proj_out)\.weight)");
  std::map<std::string, const NamedTensor*> found;
  for (const NamedTensor& tensor : adapter.tensors) {
    const std::string name = without_peft_wrapper(tensor.name);
    if (tensor.shape.size() != 2 || !names.matches_whole(name)) continue;
    if (name != tensor.name || !found.contains(name)) found[name] = &tensor;
  }
  return found;
}

}  // namespace

std::string without_peft_wrapper(std::string tensor_name) {
  for (const std::string_view wrapper : {".base_layer", ".original_module"}) {
    if (const size_t at = tensor_name.find(wrapper); at != std::string::npos) {
      tensor_name.erase(at, wrapper.size());
    }
  }
  return tensor_name;
}

std::optional<int64_t> saved_vocabulary(const PeftAdapter& adapter) {
  const auto embeddings = embeddings_of(adapter);
  if (embeddings.empty() || !adapter.has_vocabulary()) return std::nullopt;
  return embeddings.begin()->second->shape[0];
}

std::vector<std::string> replace_embeddings(const PeftAdapter& adapter, WeightStore& store) {
  const auto embeddings = embeddings_of(adapter);
  const auto differs = [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    const StoredTensor* stored = store.find(name);
    if (stored == nullptr) return false;
    // Without its tokenizer, another size means that the adapter is for another model.
    if (stored->shape != tensor->shape) return adapter.has_vocabulary();
    return !adapter.config.saves_whole(module_of(name)) &&
           store.read_floats(*stored) != tensor->floats();
  };
  std::vector<std::string> modules;
  if (std::ranges::none_of(embeddings, differs)) return modules;
  for (const auto& [name, tensor] : embeddings) {
    store.replace({name, tensor->dtype, tensor->shape, tensor->bytes});
    modules.push_back(module_of(name));
  }
  return modules;
}

}  // namespace shardtune
