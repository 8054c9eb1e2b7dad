#include "export/tensors.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "io/weights/weight_store.h"
#include "models/adapter/lora.h"
#include "ops/scope.h"
#include "quant/dense.h"
#include "runtime/engine/stored_weights.h"

namespace shardtune {
namespace {

std::string_view module_of(std::string_view tensor) { return tensor.substr(0, tensor.rfind('.')); }
std::string_view top_of(std::string_view tensor) { return tensor.substr(0, tensor.find('.')); }

// As training saw it, [out, in]: a matrix that was quantized on load is quantized again, since the
// adapter has learned to make up for that rounding.
std::vector<float> frozen_values(const WeightStore& store, const Weight& weight) {
  const PackedLayout& layout = weight.layout;
  const bool is_packed = layout.format != Format::Dense;
  std::vector<std::byte> packed(is_packed ? packed_bytes(layout) : 0);
  std::vector<float> values;
  if (is_packed && stored_packing(store, weight)) {
    store.import_packed(shardtune::module_of(weight), layout, packed.data(), weight.slab);
  } else {
    values = store.read_floats(*store.find(weight.source), weight.slab);
    if (weight.transposed) values = transposed(values, layout.cols, layout.rows);
    if (!is_packed) return values;
    quantize(values.data(), DType::F32, layout, packed.data());
  }
  values.resize(weight.elements());
  unpack_rows({layout, packed.data()}, 0, layout.rows, values.data(), layout.cols);
  return values;
}

// One of the model's parameters. Tied ones have the same `weight`, or at least the same source.
struct Parameter {
  std::string name;
  const Weight* weight;
  Treatment treatment;
  bool is_head = false;

  bool is_changed() const { return weight->trainable || treatment.adapter; }
};

std::vector<float> merged_values(const Setup& setup, const Parameter& parameter) {
  const Weight& weight = *parameter.weight;
  const std::vector<NamedTensor>& trained = setup.adapter->tensors;
  if (const NamedTensor* whole = find_tensor(trained, parameter.name)) return whole->floats();

  std::vector<float> values = frozen_values(*setup.store, weight);
  if (const auto& adapter = parameter.treatment.adapter)
    fold_into(values, weight, *adapter, trained);
  if (weight.transposed) return transposed(values, weight.layout.rows, weight.layout.cols);
  return values;
}

// The graph holds a frozen tied matrix once, under the name of the embedding that comes first.
std::vector<Parameter> parameters_of(const BuiltModel& built) {
  const std::vector<Weight>& weights = weights_of(*built.graph);
  std::map<std::string, Parameter> parameters;
  for (const Weight& weight : weights) {
    if (!weight.source.empty()) parameters[weight.name] = {weight.name, &weight};
  }
  std::map<std::string, const Treatment*> of_experts;
  for (const TreatedModule& treated : built.modules) {
    const Module& module = treated.module;
    if (module.kind == ModuleKind::Experts) of_experts[module.path] = &treated.treatment;
    if (module.kind != ModuleKind::Linear && module.kind != ModuleKind::Embedding) continue;
    Parameter& parameter = parameters[module.path + ".weight"];
    parameter = {module.path + ".weight", parameter.weight, treated.treatment, module.is_head};
    if (parameter.weight != nullptr) continue;
    const auto table = std::ranges::find_if(weights, [&](const Weight& weight) {
      return weight.role == WeightRole::Table && !weight.trainable &&
             weight.shape == std::vector{module.out_features, module.in_features};
    });
    ST_ASSERT(table != weights.end());
    parameter.weight = &*table;
  }
  std::vector<Parameter> listed;
  listed.reserve(parameters.size());
  for (auto& [name, parameter] : parameters) {
    if (const auto& part = parameter.weight->of_expert)
      parameter.treatment = *of_experts.at(part->module);
    listed.push_back(std::move(parameter));
  }
  return listed;
}

// Each fused tensor of experts, from its slabs.
std::vector<PendingTensor> fused_tensors(const Setup& setup,
                                         const std::vector<Parameter>& parameters) {
  std::map<std::string, std::vector<Parameter>> slabs_of;
  for (const Parameter& parameter : parameters) {
    if (parameter.weight->slab) slabs_of[parameter.weight->source].push_back(parameter);
  }
  std::vector<PendingTensor> tensors;
  tensors.reserve(slabs_of.size());
  for (const auto& [source, slabs] : slabs_of) {
    const auto values = [&setup, slabs = slabs] {
      std::vector<float> whole(element_count(slabs.front().weight->shape));
      for (const Parameter& slab : slabs) {
        std::ranges::copy(merged_values(setup, slab),
                          &whole[slab.weight->slab.index * slab.weight->elements()]);
      }
      return whole;
    };
    tensors.push_back({setup.store->spelling_of(source), slabs.front().weight->shape, values});
  }
  return tensors;
}

// Parts of the base that we do not compute with but transformers expects, such as ESM's contact
// head. Left out are other tasks' heads, and what a quantizer keeps beside a weight.
std::vector<const StoredTensor*> bystanders(const WeightStore& store,
                                            const std::vector<Parameter>& parameters) {
  std::set<std::string_view> tops;
  std::set<std::string, std::less<>> modules;
  for (const Parameter& parameter : parameters) {
    tops.insert(top_of(parameter.name));
    for (const std::string& name : {parameter.name, parameter.weight->source})
      modules.emplace(module_of(store.spelling_of(name)));
  }
  std::vector<const StoredTensor*> found;
  for (const StoredTensor& tensor : store.tensors()) {
    const std::string_view module = module_of(tensor.name);
    if (is_floating(tensor.dtype) && tops.contains(top_of(tensor.name)) &&
        !modules.contains(module) && !modules.contains(module_of(module))) {
      found.push_back(&tensor);
    }
  }
  return found;
}

// All of a multimodal folder but its text model and head.
std::vector<const StoredTensor*> other_towers(const WeightStore& store, const ModelFacts& facts) {
  const std::string text_model = facts.text_model.substr(facts.text_model.rfind('.') + 1);
  std::vector<const StoredTensor*> found;
  for (const StoredTensor& tensor : store.tensors()) {
    const std::string_view top = top_of(tensor.name);
    if (contains(tensor.name, text_model) || top == "lm_head" || top == "score") continue;
    // Qwen3.5's layer for guessing ahead, which transformers does not load.
    if (top == "mtp" && store.is_quantized()) continue;
    if (!is_floating(tensor.dtype)) {
      refuse(
          "{}: {} is quantized, and only the text model can be unpacked; merge into the "
          "unquantized model, with model_name_or_path",
          tensor.file.string(), tensor.name);
    }
    found.push_back(&tensor);
  }
  return found;
}

// Unchecked, since a tower may hold infinite bounds.
std::vector<float> copied_values(const WeightStore& store, const StoredTensor& tensor) {
  std::vector<std::byte> bytes(tensor.elements() * size_of(tensor.dtype));
  store.read(tensor, 0, std::ssize(bytes), bytes.data());
  std::vector<float> values(tensor.elements());
  to_float(bytes.data(), tensor.dtype, tensor.elements(), values.data());
  return values;
}

}  // namespace

MergedTensors merged_tensors(const Setup& setup, const BuiltModel& built) {
  const WeightStore& store = *setup.store;
  const std::vector<Parameter> parameters = parameters_of(built);
  std::set<std::string> changed_sources;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_changed()) changed_sources.insert(parameter.weight->source);
  }

  MergedTensors merged{.tensors = fused_tensors(setup, parameters)};
  std::set<std::string> written;
  const auto add = [&](const std::string& name, const Parameter& parameter) {
    if (parameter.weight->slab || !written.insert(name).second) return;
    merged.tensors.push_back({store.spelling_of(name), parameter.weight->shape,
                              [&setup, parameter] { return merged_values(setup, parameter); }});
  };
  // Tied parameters stay one tensor, unless training has moved any of them.
  for (const Parameter& parameter : parameters) {
    const std::string& source = parameter.weight->source;
    // Nothing in a block is tied, though it may have another name on disk.
    const bool stands_alone =
        changed_sources.contains(source) && parameter.weight->block == kNoBlock;
    add(stands_alone ? parameter.name : source, parameter);
    if (stands_alone && parameter.is_head && parameter.name.ends_with(".weight")) {
      merged.head_was_untied |= std::ranges::any_of(parameters, [&](const Parameter& other) {
        return other.name != parameter.name && other.weight->source == source;
      });
    }
  }
  // T5's shared table is no module's own.
  for (const Parameter& parameter : parameters) {
    add(parameter.weight->source, {parameter.weight->source, parameter.weight});
  }
  const ModelFacts& facts = setup.model.facts();
  for (const StoredTensor* tensor :
       facts.is_multimodal() ? other_towers(store, facts) : bystanders(store, parameters)) {
    merged.tensors.push_back({tensor->name, tensor->shape,
                              [&store, tensor] { return copied_values(store, *tensor); },
                              /*may_be_infinite=*/true});
  }
  return merged;
}

}  // namespace shardtune
