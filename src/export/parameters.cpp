#include "export/parameters.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "io/weights/weight_store.h"
#include "models/adapter/lora.h"
#include "models/adapter/parameters.h"
#include "ops/scope.h"
#include "quant/dense.h"
#include "runtime/engine/stored_weights.h"

namespace shardtune {
namespace {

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

}  // namespace

BuiltModel build_adapted(const Setup& setup) {
  BuiltModel built = build_model(setup, DType::F32, /*training=*/false);
  const std::vector<Weight>& weights = weights_of(*built.graph);
  if (setup.store) check_stored_weights(*setup.store, weights);
  check_adapter_fits(*setup.adapter, setup.options.adapter.adapter_name_or_path, weights,
                     setup.store.get(), AdapterRole::Finished);
  return built;
}

std::vector<float> merged_values(const Setup& setup, const Parameter& parameter) {
  const Weight& weight = *parameter.weight;
  const std::vector<NamedTensor>& trained = setup.adapter->tensors;
  if (const NamedTensor* whole = find_tensor(trained, parameter.name)) return whole->floats();

  std::vector<float> values = frozen_values(*setup.store, weight);
  fold_into(values, weight, parameter.treatment, trained);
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

}  // namespace shardtune
