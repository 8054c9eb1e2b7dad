#include "models/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/math.h"
#include "io/weights/weight_store.h"

namespace shardtune::models {
namespace {

// Far past any real model, and small enough that no product of sizes overflows.
constexpr int64_t kLargestSize = int64_t{1} << 26;
constexpr int64_t kMostLayers = 2048;

bool same_values(const WeightStore& store, const StoredTensor& a, const StoredTensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  const int64_t total = a.elements() * size_of(a.dtype);
  for (int64_t at = 0; at < total; at += kMiB) {
    const int64_t bytes = std::min(kMiB, total - at);
    std::string first(bytes, 0);
    std::string second(bytes, 0);
    store.read(a, at, bytes, first.data());
    store.read(b, at, bytes, second.data());
    if (first != second) return false;
  }
  return true;
}

}  // namespace

Config Config::with_defaults(std::string_view defaults) const {
  Json all = json();
  for (const auto& [key, value] : Json::parse(defaults, "the defaults").members()) {
    // Null turns a number off, but stands for the default of a group of settings.
    if (value.members().empty() ? !contains(key) : !has(key)) all.set(key, value);
  }
  return Config({all, source()}, store_, body_);
}

int64_t Config::size(std::string_view key, std::optional<int64_t> fallback) const {
  const auto value = fallback ? get<int64_t>(key, *fallback) : get<int64_t>(key);
  if (value < 1 || value > kLargestSize) {
    refuse("{}: {} is {}, but must be from 1 to {}", source(), key, value, kLargestSize);
  }
  return value;
}

int64_t Config::layers(std::string_view key, std::optional<int64_t> fallback) const {
  const int64_t count = size(key, fallback);
  if (count > kMostLayers) {
    refuse("{}: {} is {}, but must be from 1 to {}", source(), key, count, kMostLayers);
  }
  return count;
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const auto value = fallback ? get<double>(key, *fallback) : get<double>(key);
  if (value <= 0 || !std::isfinite(value)) {
    refuse("{}: {} is {}, but must be above 0", source(), key, value);
  }
  return value;
}

float Config::epsilon(std::string_view key, double fallback) const {
  return static_cast<float>(positive(key, fallback));
}

int64_t Config::quotient(std::string_view whole, std::string_view parts) const {
  if (size(whole) % size(parts) != 0) {
    refuse("{}: {} ({}) must be a multiple of {} ({})", source(), whole, size(whole), parts,
           size(parts));
  }
  return size(whole) / size(parts);
}

Activation Config::activation(std::string_view key, const std::string& fallback) const {
  static constexpr auto kNames = std::to_array<std::pair<std::string_view, Activation>>({
      {"silu", Activation::Silu},
      {"swish", Activation::Silu},
      {"gelu", Activation::Gelu},
      {"gelu_python", Activation::Gelu},
      {"gelu_new", Activation::GeluTanh},
      {"gelu_fast", Activation::GeluTanh},
      {"gelu_pytorch_tanh", Activation::GeluTanh},
      {"relu", Activation::Relu},
      {"tanh", Activation::Tanh},
  });
  const auto wanted = get<std::string>(key, fallback);
  for (const auto& [name, kind] : kNames) {
    if (name == wanted) return kind;
  }
  refuse("{}: the activation \"{}\" ({}) is not supported; silu, gelu, gelu_new, relu and tanh are",
         source(), wanted, key);
}

std::optional<int32_t> Config::token(std::string_view key, std::optional<int32_t> fallback) const {
  const std::vector<int32_t> ids = tokens(key, fallback);
  return ids.empty() ? std::nullopt : std::optional(ids.front());
}

std::vector<int32_t> Config::tokens(std::string_view key, std::optional<int32_t> fallback) const {
  if (!contains(key) && fallback) return {*fallback};
  if (!has(key)) return {};
  const auto listed = holds<std::vector<int64_t>>(key) ? get<std::vector<int64_t>>(key)
                                                       : std::vector{get<int64_t>(key)};
  std::vector<int32_t> ids;
  for (const int64_t id : listed) {
    if (id > std::numeric_limits<int32_t>::max()) {
      refuse("{}: {} is {}, which is no token id", source(), key, id);
    }
    if (id >= 0) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

void Config::reject(std::string_view key, std::string_view instead) const {
  refuse("{}: \"{}\": {} is not supported; {}", source(), key, text_of(key), instead);
}

void Config::reject_if_set(std::string_view key, std::string_view instead) const {
  if (is_set(key)) reject(key, instead);
}

std::string Config::tied_to(const std::string& module,
                            const std::vector<std::string>& group) const {
  const auto stored = [&](const std::string& name) {
    return store_ != nullptr ? store_->find(name + ".weight") : nullptr;
  };
  const auto first_stored = std::ranges::find_if(group, stored);
  const std::string& owner = first_stored == group.end() ? group.front() : *first_stored;
  if (owner == module) return {};
  const StoredTensor* own = stored(module);
  return own != nullptr && !same_values(*store_, *own, *stored(owner)) ? std::string() : owner;
}

}  // namespace shardtune::models
