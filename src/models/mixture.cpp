#include "models/mixture.h"

#include <algorithm>

#include "core/error.h"
#include "io/weights/weight_store.h"

namespace shardtune::models {
namespace {

// Far past any real model, and few enough that a graph of them fits in memory.
constexpr int64_t kMostExperts = 4096;

}  // namespace

Routing Mixture::route(Scope layer, Value x) const {
  return layer.route(layer.linear(router, x, experts, router_options), choices);
}

Value Mixture::mix(Scope layer, Value x, const Routing& routing, Value weights) const {
  const Value both = layer.to_experts(module + ".gate_up_proj", x, routing, 2 * width, gate_up);
  const std::vector<Value> halves =
      clamped.limit > 0 ? std::vector{both, Value{}} : layer.split(both, {width, width});
  const Value gated =
      layer.gate_experts(activation, clamped, halves[0], halves[1], weights, &routing);
  return layer.from_experts(module + ".down_proj", gated, routing, layer.width(x), down);
}

Value Mixture::operator()(Scope layer, Value x) const {
  const Routing routing = route(layer, x);
  return mix(layer, x, routing, layer.expert_weights(routing, weighing));
}

Mixture read_mixture(const Config& config, const MixtureKeys& keys, std::string router,
                     std::string module) {
  config.reject_if_set("router_jitter_noise", "a router's inputs get no noise");
  // transformers takes either key, and a family's defaults fill in only its own.
  const char* alias =
      keys.experts == std::string_view("num_experts") ? "num_local_experts" : "num_experts";
  const char* count = config.has(alias) ? alias : keys.experts;
  Mixture mixture{.experts = config.size(count),
                  .choices = config.size(keys.choices),
                  .width = config.size(keys.width),
                  .activation = keys.activation != nullptr
                                    ? config.activation(keys.activation, "silu")
                                    : Activation::Silu,
                  .router = std::move(router),
                  .module = std::move(module)};
  if (mixture.experts > kMostExperts)
    config.reject(count, fmt::format("a layer has at most {} experts", kMostExperts));
  if (mixture.choices > mixture.experts)
    config.reject(keys.choices, fmt::format("there are only {} experts", mixture.experts));
  mixture.gate_up = {.parts = 2, .fused = mixture.module + ".gate_up_proj"};
  mixture.down = {.fused = mixture.module + ".down_proj"};
  return mixture;
}

bool has_fused_experts(const Config& config) {
  return config.store() != nullptr &&
         std::ranges::any_of(config.store()->tensors(), [](const StoredTensor& tensor) {
           return tensor.name.ends_with(".experts.gate_up_proj") &&
                  !tensor.name.starts_with("mtp.");
         });
}

void store_one_by_one(Mixture& mixture, const std::string& module,
                      const std::array<const char*, 3>& names) {
  const auto from = [&](int64_t first) {
    return [=](int64_t expert, int64_t part) {
      return fmt::format("{}.{}.{}", module, expert, names.at(first + part));
    };
  };
  mixture.gate_up = {.parts = 2, .one_by_one = from(0)};
  mixture.down = {.one_by_one = from(2)};
}

Mixture read_qwen_mixture(const Config& config) {
  Mixture mixture =
      read_mixture(config, {.experts = "num_experts", .width = "moe_intermediate_size"}, "mlp.gate",
                   "mlp.experts");
  if (!has_fused_experts(config))
    store_one_by_one(mixture, mixture.module, {"gate_proj", "up_proj", "down_proj"});
  return mixture;
}

}  // namespace shardtune::models
