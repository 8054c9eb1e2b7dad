#include "models/adapter/parameters.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "io/peft/saved_embeddings.h"
#include "io/weights/weight_store.h"
#include "quant/dense.h"

namespace shardtune {
namespace {

// PEFT may save an embedding or head beside the adapter though it was not trained.
bool repeats_the_base(const NamedTensor& tensor, const std::vector<Weight>& weights,
                      const WeightStore* store) {
  const std::string name = without_peft_wrapper(tensor.name);
  // A tied head is no weight of its own, but the embedding's table.
  return store != nullptr && std::ranges::any_of(weights, [&](const Weight& weight) {
           if (weight.name != name && weight.role != WeightRole::Table) return false;
           const StoredTensor* stored = store->find(weight.source);
           return stored != nullptr && stored->shape == tensor.shape &&
                  store->read_floats(*stored) == tensor.floats();
         });
}

// PEFT's all-linear also adapts stored linears that the task never runs, such as ESM's contact
// head.
bool adapts_an_idle_module(const NamedTensor& tensor, const std::vector<Weight>& weights,
                           const WeightStore* store) {
  const size_t at = tensor.name.rfind(".lora_");
  if (store == nullptr || at == std::string::npos) return false;
  const std::string base = tensor.name.substr(0, at) + ".weight";
  return store->find(base) != nullptr && std::ranges::count(weights, base, &Weight::name) == 0;
}

// A classifier has no use for the head's rows, and PEFT may save a tied head's a second time.
bool holds_spare_token_rows(const NamedTensor& tensor, const PeftAdapter& adapter,
                            const std::vector<Weight>& weights) {
  if (!tensor.name.ends_with(".trainable_tokens_delta")) return false;
  return std::ranges::any_of(weights, [&](const Weight& weight) {
    if (weight.role != WeightRole::TokenRows)
      return weight.may_be_new && tensor.name.starts_with("lm_head.");
    const NamedTensor* used = find_tensor(adapter.tensors, weight.name);
    return used != nullptr && used->bytes == tensor.bytes;
  });
}

// Whether the adapter's own settings call for it.
bool is_listed(const Weight& weight, const LoraConfig& config) {
  if (weight.role == WeightRole::TokenRows) return !config.trainable_token_indices.empty();
  return weight.source.empty() || config.saves_whole(weight.name.substr(0, weight.name.rfind('.')));
}

}  // namespace

int64_t count_trainable(const std::vector<Weight>& weights) {
  int64_t count = 0;
  for (const Weight& weight : weights) count += weight.trainable ? weight.elements() : 0;
  return count;
}

std::vector<NamedTensor> tensors_of_parameters(const std::vector<Weight>& weights,
                                               const ParameterLayout& layout, const float* flat) {
  std::vector<NamedTensor> tensors;
  for (const ParameterLayout::Slot& slot : layout.slots) {
    const Weight& weight = weights[slot.weight];
    const std::span<const float> held(flat + slot.offset, weight.elements());
    const PackedLayout& matrix = weight.layout;
    tensors.push_back(weight.transposed
                          ? NamedTensor::of_floats(weight.name, weight.shape,
                                                   transposed(held, matrix.rows, matrix.cols))
                          : NamedTensor::of_floats(weight.name, weight.shape, held));
  }
  return tensors;
}

std::vector<float> held_values(const Weight& weight, const NamedTensor& tensor) {
  ST_ASSERT(tensor.elements() == weight.elements());
  const std::vector<float> values = tensor.floats();
  return weight.transposed ? transposed(values, weight.layout.cols, weight.layout.rows) : values;
}

void fill_parameters(const std::vector<Weight>& weights, const ParameterLayout& layout,
                     std::span<const NamedTensor> tensors, float* flat) {
  for (const ParameterLayout::Slot& slot : layout.slots) {
    const Weight& weight = weights[slot.weight];
    const NamedTensor* tensor = find_tensor(tensors, weight.name);
    if (tensor == nullptr) continue;
    std::ranges::copy(held_values(weight, *tensor), flat + slot.offset);
  }
}

void check_adapter_fits(const PeftAdapter& adapter, const std::string& source,
                        const std::vector<Weight>& weights, const WeightStore* store,
                        AdapterRole role) {
  std::set<std::string_view> used;
  for (const Weight& weight : weights) {
    if (!takes_values_from(weight, role)) continue;
    used.insert(weight.name);
    const NamedTensor* tensor = find_tensor(adapter.tensors, weight.name);
    if (tensor == nullptr &&
        (is_listed(weight, adapter.config) || (weight.may_be_new && role != AdapterRole::Start))) {
      refuse("{}: there is no tensor {}; was it made for another model, task or set of targets?",
             source, weight.name);
    }
    if (tensor != nullptr && tensor->shape != weight.shape) {
      refuse(
          "{}: {} has shape {}, but this model needs {}; was it made for another model, "
          "vocabulary, rank or number of classes?",
          source, weight.name, format_shape(tensor->shape), format_shape(weight.shape));
    }
  }
  for (const NamedTensor& tensor : adapter.tensors) {
    if (!used.contains(tensor.name) && !repeats_the_base(tensor, weights, store) &&
        !adapts_an_idle_module(tensor, weights, store) &&
        !holds_spare_token_rows(tensor, adapter, weights)) {
      refuse(
          "{}: this model has no place for the tensor {} of shape {}; was it made for another "
          "model, task or set of targets?",
          source, tensor.name, format_shape(tensor.shape));
    }
  }
}

}  // namespace shardtune
