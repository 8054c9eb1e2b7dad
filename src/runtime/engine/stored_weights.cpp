#include "runtime/engine/stored_weights.h"

#include <set>
#include <string>

#include "core/error.h"
#include "core/shape.h"

namespace shardtune {
namespace {

// "model.layers.3.norm.weight" gives "model.layers.4.norm.weight".
std::string in_next_block(const std::string& name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end == dot + 1 || end == std::string::npos) continue;
    return fmt::format("{}.{}{}", name.substr(0, dot), std::stoi(name.substr(dot + 1)) + 1,
                       name.substr(end));
  }
  return name;
}

void check_nothing_is_left_out(const WeightStore& store, const std::vector<Weight>& weights) {
  std::set<std::string> used;
  for (const Weight& weight : weights) used.insert(weight.source);
  for (const Weight& weight : weights) {
    if (weight.block == kNoBlock || weight.source.empty()) continue;
    std::vector<std::string> names = {in_next_block(weight.source)};
    // GPTQ's tools write a bias of zeros for layers that have none.
    if (weight.role == WeightRole::Matrix && !stored_packing(store, weight))
      names.push_back(fmt::format("{}.bias", module_of(weight)));
    for (const std::string& name : names) {
      const StoredTensor* stored = used.contains(name) ? nullptr : store.find(name);
      if (stored == nullptr) continue;
      refuse("{}: it holds {}, which config.json has no place for; the two do not belong together",
             stored->file.string(), stored->name);
    }
  }
}

}  // namespace

std::string_view module_of(const Weight& weight) {
  return std::string_view(weight.source).substr(0, weight.source.rfind('.'));
}

std::optional<PackedLayout> stored_packing(const WeightStore& store, const Weight& weight) {
  if (weight.role != WeightRole::Matrix || weight.transform) return std::nullopt;
  return store.packed_layout(module_of(weight), weight.layout.rows, weight.layout.cols);
}

void check_stored_weights(const WeightStore& store, const std::vector<Weight>& weights) {
  check_nothing_is_left_out(store, weights);
  const std::string folder = store.folder().string();
  for (const Weight& weight : weights) {
    if (weight.source.empty()) continue;
    if (const auto packing = stored_packing(store, weight)) {
      if (*packing == weight.layout) continue;
      refuse("{}: {} is stored quantized, so it cannot be trained whole or used unquantized",
             folder, module_of(weight));
    }
    const StoredTensor* stored = store.find(weight.source);
    if (stored == nullptr) {
      if (weight.may_be_new && weight.trainable) continue;
      refuse("{}: the weights have no tensor {}, which config.json calls for", folder,
             weight.source);
    }
    if (stored->shape != weight.shape) {
      refuse("{}: {} has the shape {}, but config.json{} calls for {}", stored->file.string(),
             stored->name, format_shape(stored->shape),
             weight.may_be_new ? " with these labels" : "", format_shape(weight.shape));
    }
    if (!is_floating(stored->dtype)) {
      refuse("{}: {} holds {} values, but config.json names no quantization that explains them",
             stored->file.string(), stored->name, name_of(stored->dtype));
    }
  }
}

}  // namespace shardtune
