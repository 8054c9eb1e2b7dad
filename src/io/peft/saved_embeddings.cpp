#include "io/peft/saved_embeddings.h"

#include <algorithm>
#include <functional>
#include <map>

#include "core/regex.h"
#include "io/weights/weight_store.h"

namespace shardtune {
namespace {

std::string module_of(const std::string& tensor_name) {
  return tensor_name.substr(0, tensor_name.rfind('.'));
}

bool is_by_token(const std::string& tensor_name) {
  static const Regex kNames(
      R"((.*\.)?(embed_tokens|wte|word_embeddings|tok_embeddings|shared|lm_head|proj_out|decoder|predictions)\.(weight|bias))");
  return kNames.matches_whole(tensor_name);
}

NamedTensor with_room(const WeightStore& store, const StoredTensor& stored,
                      const std::set<int32_t>& ids, int64_t first_new) {
  const int64_t rows = stored.shape[0];
  const int64_t cols = stored.elements() / rows;
  const int64_t row_bytes = cols * size_of(stored.dtype);
  NamedTensor grown{stored.name, stored.dtype, stored.shape};
  grown.shape[0] = std::max<int64_t>(rows, *ids.rbegin() + 1);
  grown.bytes.resize(grown.shape[0] * row_bytes);
  store.read_values(stored, 0, rows * row_bytes, grown.bytes.data());
  // An adapter holds no bias, so it is what transformers makes it: padded with zeros.
  if (stored.shape.size() == 1) return grown;

  const int64_t known = std::min(rows, first_new);
  std::vector<double> sums(cols);
  std::vector<float> row(cols);
  for (int64_t id = 0; id < known; ++id) {
    to_float(&grown.bytes[id * row_bytes], stored.dtype, cols, row.data());
    std::ranges::transform(sums, row, sums.begin(), std::plus());
  }
  std::ranges::transform(sums, row.begin(),
                         [&](double sum) { return sum / static_cast<double>(known); });
  for (int64_t id = known; id < grown.shape[0]; ++id) {
    if (id >= rows || ids.contains(static_cast<int32_t>(id)))
      from_float(row.data(), cols, stored.dtype, &grown.bytes[id * row_bytes]);
  }
  return grown;
}

// By their names in the base. A frozen original comes before the trained copy of its module.
std::map<std::string, const NamedTensor*> embeddings_of(const PeftAdapter& adapter) {
  std::map<std::string, const NamedTensor*> found;
  for (const NamedTensor& tensor : adapter.tensors) {
    const std::string name = without_peft_wrapper(tensor.name);
    if (tensor.shape.size() != 2 || !is_by_token(name)) continue;
    if (name != tensor.name || !found.contains(name)) found[name] = &tensor;
  }
  return found;
}

}  // namespace

std::string without_peft_wrapper(std::string tensor_name) {
  for (const std::string_view wrapper : {".token_adapter", ".base_layer", ".original_module"}) {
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

void make_room_for_tokens(const std::set<int32_t>& ids, int64_t first_new, WeightStore& store) {
  if (ids.empty()) return;
  for (const StoredTensor& stored : std::vector(store.tensors())) {
    if (!is_by_token(stored.name) || !is_floating(stored.dtype) || stored.shape.empty()) continue;
    if (*ids.rbegin() >= std::min(first_new, stored.shape[0]))
      store.replace(with_room(store, stored, ids, first_new));
  }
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
