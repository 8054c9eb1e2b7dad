#include "runtime/engine/stored_weights.h"

#include <set>
#include <string>

#include "core/error.h"
#include "core/shape.h"

namespace shardtune {
namespace {

// "model.layers.3.norm.weight" gives "model.layers.4." and "norm.weight".
std::pair<std::string, std::string> in_next_block(const std::string& name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end == dot + 1 || end == std::string::npos) continue;
    return {fmt::format("{}.{}.", name.substr(0, dot), std::stoi(name.substr(dot + 1)) + 1),
            name.substr(end + 1)};
  }
  return {"", name};
}

void check_nothing_is_left_out(const WeightStore& store, const std::vector<Weight>& weights) {
  std::set<std::string> used;
  for (const Weight& weight : weights) used.insert(weight.source);
  for (const Weight& weight : weights) {
    if (weight.block == kNoBlock || weight.source.empty()) continue;
    // A layer that the model has may do without some of its neighbour's tensors.
    const auto [block, rest] = in_next_block(weight.source);
    const auto in_block = used.lower_bound(block);
    std::vector<std::string> names;
    if (in_block == used.end() || !in_block->starts_with(block)) names.push_back(block + rest);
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
  if (weight.slab) return weight.source;
  return std::string_view(weight.source).substr(0, weight.source.rfind('.'));
}

std::optional<PackedLayout> stored_packing(const WeightStore& store, const Weight& weight) {
  if (weight.role != WeightRole::Matrix || weight.transform) return std::nullopt;
  return store.packed_layout(module_of(weight), weight.layout.rows, weight.layout.cols,
                             weight.slab);
}

void check_stored_weights(const WeightStore& store, const std::vector<Weight>& weights) {
  check_nothing_is_left_out(store, weights);
  const std::string folder = store.folder().string();
  for (const Weight& weight : weights) {
    if (weight.source.empty()) continue;
    if (const auto packing = stored_packing(store, weight)) {
      if (*packing == weight.layout) continue;
      if (weight.of_expert) {
        refuse(
            "{}: {} is stored in another format than its layer's first expert, but all must have "
            "one",
            folder, module_of(weight));
      }
      refuse("{}: {} is stored quantized, so it cannot be trained whole or used unquantized",
             folder, module_of(weight));
    }
    const StoredTensor* stored = store.find(weight.source);
    if (stored == nullptr) {
      if (weight.may_be_new && weight.trainable) continue;
      refuse("{}: the weights have no tensor {}, which config.json calls for", folder,
             weight.source);
    }
    if (weight.of_expert && weight.layout.format != Format::Dense && store.is_quantized()) {
      refuse("{}: {} is not quantized, but its layer's first expert is; all must have one format",
             folder, module_of(weight));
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
