#include "export/tensors.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "export/parameters.h"
#include "io/weights/weight_store.h"
#include "quant/dense.h"

namespace shardtune {
namespace {

std::string_view module_of(std::string_view tensor) { return tensor.substr(0, tensor.rfind('.')); }
std::string_view top_of(std::string_view tensor) { return tensor.substr(0, tensor.find('.')); }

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
  // Untying BERT's head unties its bias too.
  for (const Parameter& bias : parameters) {
    if (merged.head_was_untied && bias.weight->role == WeightRole::Bias &&
        bias.weight->block == kNoBlock &&
        bias.weight->elements() == setup.model.facts().vocabulary) {
      const std::string& head = std::ranges::find_if(parameters, &Parameter::is_head)->name;
      add(fmt::format("{}.bias", module_of(head)), bias);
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
