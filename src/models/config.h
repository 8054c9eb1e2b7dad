#pragma once
// A model's config.json, read with checks. Every refusal names the file and the key.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/kernel_args.h"
#include "core/json.h"

namespace shardtune {

class WeightStore;

namespace models {

class Config : public JsonObject {
 public:
  explicit Config(JsonObject json, const WeightStore* store = nullptr, std::string body = "model")
      : JsonObject(std::move(json)), store_(store), body_(std::move(body)) {}

  // With the members of that JSON object, for the keys that it lacks.
  Config with_defaults(std::string_view defaults) const;

  // Positive whole numbers. Without a fallback the key is required.
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;
  int64_t layers(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  float epsilon(std::string_view key, double fallback) const;
  // size(whole) / size(parts), which must divide.
  int64_t quotient(std::string_view whole, std::string_view parts) const;
  Activation activation(std::string_view key, const std::string& fallback) const;
  // A token id. Null or a negative one means none; an absent key gives the fallback.
  std::optional<int32_t> token(std::string_view key, std::optional<int32_t> fallback = {}) const;
  // The same for a key that may also hold a list.
  std::vector<int32_t> tokens(std::string_view key, std::optional<int32_t> fallback = {}) const;

  // For a feature that would change the output, and that we do not compute.
  [[noreturn]] void reject(std::string_view key, std::string_view instead) const;
  void reject_if_set(std::string_view key, std::string_view instead) const;

  // Among modules that share a matrix, the one whose stored tensor `module` reads; empty for its
  // own. As in transformers, a module that is stored with other values keeps them.
  std::string tied_to(const std::string& module, const std::vector<std::string>& group) const;
  // Null when planning from config.json alone.
  const WeightStore* store() const { return store_; }
  // The path of the module that holds the layers, for a family that multimodal models contain.
  const std::string& body() const { return body_; }

 private:
  const WeightStore* store_;
  std::string body_;
};

}  // namespace models
}  // namespace shardtune
