// The settings of compressed-tensors: schemes, and the modules that each is for.

#include <algorithm>
#include <map>
#include <tuple>

#include "core/error.h"
#include "core/regex.h"
#include "io/weights/quantization_settings.h"
#include "io/weights/text_model.h"
#include "quant/importer.h"

namespace shardtune::quantization_settings {
namespace {

// A module's whole path, a pattern for its start, or the class of every linear.
class Target {
 public:
  explicit Target(const std::string& text) : text_(text) {
    if (text.starts_with("re:")) pattern_.emplace(text.substr(3));
  }

  bool matches(std::string_view module) const {
    return pattern_ ? pattern_->match_start(module).has_value() : is_class() || text_ == module;
  }
  // Where several match, the least applies.
  bool operator<(const Target& other) const { return precedence() < other.precedence(); }

 private:
  bool is_class() const { return text_ == "Linear"; }
  std::tuple<bool, bool, std::string_view> precedence() const {
    return {is_class(), pattern_.has_value(), text_};
  }

  std::string text_;
  std::optional<Regex> pattern_;
};

struct Scheme {
  std::string description;
  std::function<std::unique_ptr<Importer>()> importer;
};

std::string strategy_of(const JsonObject& weights) {
  const bool has_groups = read_group_size(weights, kOneGroupPerRow) > 0;
  return lower_text(weights, "strategy",
                    has_groups                  ? "group"
                    : weights.has("group_size") ? "channel"
                                                : "tensor");
}

// `place` has the format.
Fp8Settings read_floats(const JsonObject& place, const JsonObject& weights) {
  if (weights.get<int64_t>("num_bits", 8) != 8)
    refuse_setting(weights, "num_bits", "floats of 8 bits");
  const std::string format = lower_text(place, "format", "");
  if (format != "float-quantized" && format != "naive-quantized")
    refuse_setting(place, "format", "floats as float-quantized or naive-quantized");
  if (!weights.get("symmetric", true)) refuse_setting(weights, "symmetric", "symmetric floats");
  const std::string strategy = strategy_of(weights);
  if (strategy == "tensor") return {"weight_scale"};
  if (strategy == "block") return with_blocks({"weight_scale"}, weights, "block_structure");
  if (strategy != "group" && strategy != "channel")
    refuse_setting(weights, "strategy", "block, group, channel and tensor");
  return {"weight_scale", 1,
          strategy == "group" ? read_group_size(weights, kOneGroupPerRow) : kOneGroupPerRow};
}

CompressedSettings read_integers(const JsonObject& place, const JsonObject& weights) {
  const std::string format = lower_text(place, "format", "");
  if (format != "pack-quantized" && format != "int-quantized" && format != "naive-quantized")
    refuse_setting(place, "format", "pack-quantized, int-quantized and naive-quantized");
  const int64_t group_size = read_group_size(weights, kOneGroupPerRow);
  const std::string strategy = strategy_of(weights);
  if (strategy != "group" && strategy != "channel" && strategy != "tensor")
    refuse_setting(weights, "strategy", "group, channel and tensor");
  const std::string order = weights.text_of("actorder");
  const bool is_packed = format == "pack-quantized";
  return {.bits = is_packed ? read_bits_setting(weights, "num_bits", 8) : 8,
          .group_size = strategy == "group" ? group_size : kOneGroupPerRow,
          .is_packed = is_packed,
          .is_symmetric = weights.get("symmetric", true),
          .has_one_scale = strategy == "tensor",
          .act_order = order == "true" || order == R"("group")" || order == R"("dynamic")"};
}

Scheme read_scheme(const JsonObject& json, const JsonObject& group) {
  const auto weights = group.get<JsonObject>("weights");
  const JsonObject& place = group.has("format") ? group : json;
  const std::string type = lower_text(weights, "type", "int");
  if (type == "float") {
    const Fp8Settings floats = read_floats(place, weights);
    return {describe_fp8(floats), [floats] { return fp8_importer(floats); }};
  }
  if (type != "int") refuse_setting(weights, "type", "int and float weights");
  const CompressedSettings integers = read_integers(place, weights);
  return {fmt::format("{} bits, {}", integers.bits, describe_groups(integers.group_size)),
          [integers] { return compressed_tensors_importer(integers); }};
}

}  // namespace

StoredQuantization::Settings read_compressed_tensors(const JsonObject& json) {
  // The first rotates a layer's inputs, and the second stores its weights another way.
  if (json.is_set("transform_config")) refuse_setting(json, "transform_config", "plain linears");
  const auto sparsity = json.get("sparsity_config", JsonObject());
  if (lower_text(sparsity, "format", "dense") != "dense")
    refuse_setting(sparsity, "format", "dense");

  const auto groups = json.get<JsonObject>("config_groups");
  std::map<Target, Scheme> schemes;
  bool rounds_activations = json.is_set("kv_cache_scheme");
  for (const std::string& name : groups.keys()) {
    const auto group = groups.get<JsonObject>(name);
    rounds_activations |= group.has("input_activations") || group.has("output_activations");
    if (!group.has("weights")) continue;
    for (const std::string& target : group.get<std::vector<std::string>>("targets"))
      schemes.insert_or_assign(Target(target), read_scheme(json, group));
  }
  if (schemes.empty()) refuse_setting(json, "config_groups", "schemes that quantize weights");
  const auto names = json.get<std::vector<std::string>>("ignore", {});
  const std::vector<Target> ignored(names.begin(), names.end());

  const auto scheme_for = [=](std::string_view module) -> std::optional<Scheme> {
    const auto matches = [&](const Target& target) {
      return target.matches(module) || target.matches(as_one_part(module));
    };
    const auto found =
        std::ranges::find_if(schemes, matches, [](const auto& entry) { return entry.first; });
    if (found == schemes.end() || std::ranges::any_of(ignored, matches)) return std::nullopt;
    return found->second;
  };
  return {fmt::format("compressed-tensors, {}{}", schemes.rbegin()->second.description,
                      rounds_activations ? ", without its rounding of activations" : ""),
          [=, source = json.source()](std::string_view module) {
            const std::optional<Scheme> scheme = scheme_for(module);
            if (!scheme)
              refuse("{}: {} is stored quantized, but no scheme is for it", source, module);
            return scheme->importer();
          },
          [=](std::string_view module) { return !scheme_for(module); }};
}

}  // namespace shardtune::quantization_settings
