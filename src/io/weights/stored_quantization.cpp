#include "io/weights/stored_quantization.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/json.h"
#include "core/regex.h"
#include "core/text.h"
#include "io/weights/quantization_settings.h"
#include "quant/importer.h"

namespace shardtune {

namespace {

using namespace quantization_settings;
using Settings = StoredQuantization::Settings;

std::optional<JsonObject> find_source(const Path& folder) {
  for (const std::string_view name : {"config.json", "quantize_config.json", "quant_config.json"}) {
    if (!std::filesystem::exists(folder / name)) continue;
    auto json = JsonObject::read(folder / name);
    if (name != "config.json") return json;
    for (const JsonObject& place : {json, json.get("text_config", JsonObject())}) {
      for (const char* key : kQuantizationKeys) {
        if (place.is_set(key)) return place.get<JsonObject>(key);
      }
    }
  }
  return std::nullopt;
}

bool names_any(const std::vector<std::string>& names, std::string_view module) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return module.find(name) != std::string_view::npos; });
}

Settings read_bitsandbytes(const JsonObject& json) {
  const auto skipped = json.get<std::vector<std::string>>("llm_int8_skip_modules", {});
  const auto skips = [skipped](std::string_view module) { return names_any(skipped, module); };
  const bool four_bit = json.is_set("load_in_4bit") || json.is_set("_load_in_4bit");
  if (four_bit == (json.is_set("load_in_8bit") || json.is_set("_load_in_8bit"))) {
    refuse("{}: exactly one of load_in_4bit and load_in_8bit must be true", json.source());
  }
  if (!four_bit) {
    return {"bitsandbytes int8", [](std::string_view) { return bitsandbytes_8bit_importer(); },
            skips, /*packs_fused_experts=*/false};
  }
  const std::string type = lower_text(json, "bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4") refuse_setting(json, "bnb_4bit_quant_type", "nf4 and fp4");
  const Format format = type == "nf4" ? Format::Nf4 : Format::Fp4;
  const bool nested = json.get<bool>("bnb_4bit_use_double_quant", false);
  return {fmt::format("bitsandbytes {}{}", type, nested ? " with double quantization" : ""),
          [=](std::string_view) { return bitsandbytes_4bit_importer(format, nested); }, skips,
          /*packs_fused_experts=*/false};
}

Settings read_awq(const JsonObject& json) {
  const std::string_view bits = key_of(json, "bits", "w_bit");
  if (json.get<int64_t>(bits, 4) != 4) refuse_setting(json, bits, "4-bit AWQ");
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (lower_text(json, key, "gemm") != "gemm") refuse_setting(json, key, "AWQ's gemm layout");
  }
  if (lower_text(json, "backend", "") == "llm-awq")
    refuse_setting(json, "backend", "AutoAWQ's layout");
  if (!json.get<bool>("zero_point", true))
    refuse_setting(json, "zero_point", "AWQ with zero points");
  const int64_t group_size = read_group_size(json, 128);
  const auto skipped = json.get<std::vector<std::string>>("modules_to_not_convert", {});
  return {"AWQ, 4 bits, " + describe_groups(group_size),
          [=](std::string_view) { return awq_importer(group_size); },
          [skipped](std::string_view module) { return names_any(skipped, module); }};
}

Settings read_marlin(const JsonObject& json) {
  if (json.get<int64_t>("bits", 4) != 4) refuse_setting(json, "bits", "4-bit Marlin");
  const int64_t group_size = read_group_size(json, kOneGroupPerRow);
  if (json.is_set("desc_act") && group_size != kOneGroupPerRow) {
    refuse_setting(json, "desc_act", "Marlin without act-order");
  }
  if (!json.get<bool>("sym", true)) refuse_setting(json, "sym", "symmetric Marlin");
  return {"GPTQ packed for Marlin, 4 bits, " + describe_groups(group_size),
          [=](std::string_view) { return marlin_importer(group_size); },
          [](std::string_view) { return false; }};
}

Settings read_fp8(const JsonObject& json) {
  if (lower_text(json, "fmt", "e4m3") != "e4m3") refuse_setting(json, "fmt", "e4m3");
  const bool is_per_tensor = json.contains("weight_block_size") && !json.has("weight_block_size");
  Fp8Settings settings{"weight_scale_inv"};
  if (!is_per_tensor) settings = with_blocks(settings, json, "weight_block_size");
  const auto skipped = json.get<std::vector<std::string>>("modules_to_not_convert", {});
  return {describe_fp8(settings) + ", without its rounding of activations",
          [=](std::string_view) { return fp8_importer(settings); },
          [skipped](std::string_view module) { return names_any(skipped, module); }};
}

Settings read_mxfp4() {
  return {"MXFP4 experts", [](std::string_view) { return mxfp4_importer(); },
          [](std::string_view module) { return !contains(module, ".experts."); }};
}

// The settings that GPTQModel's "dynamic" may override for some modules.
GptqSettings override_gptq(const JsonObject& json, GptqSettings settings) {
  settings.bits = read_bits_setting(json, key_of(json, "bits", "w_bit"), settings.bits);
  settings.group_size = read_group_size(json, settings.group_size);
  settings.act_order = json.get<bool>("desc_act", settings.act_order);
  const std::map<std::string, DType> words = {
      {"int8", DType::I8}, {"int16", DType::I16}, {"int32", DType::I32}, {"int64", DType::I64}};
  const auto word = words.find(lower_text(json, "pack_dtype", std::string(name_of(settings.word))));
  if (word == words.end()) refuse_setting(json, "pack_dtype", "int8, int16, int32 and int64");
  settings.word = word->second;
  return settings;
}

struct GptqRule {
  Regex pattern;
  bool skips;
  GptqSettings settings;
};

// The first rule that matches applies, and the last matches everything.
std::vector<GptqRule> read_gptq_rules(const JsonObject& json, const GptqSettings& common) {
  const auto dynamic = json.get<JsonObject>("dynamic", {});
  std::vector<GptqRule> rules;
  for (const std::string& key : dynamic.keys()) {
    const bool skips = key.starts_with("-:");
    rules.push_back({Regex(key.substr(skips || key.starts_with("+:") ? 2 : 0)), skips,
                     skips ? common : override_gptq(dynamic.get<JsonObject>(key, {}), common)});
  }
  std::stable_partition(rules.begin(), rules.end(), std::mem_fn(&GptqRule::skips));
  rules.push_back({Regex(""), false, common});
  return rules;
}

Settings read_gptq(const JsonObject& json) {
  const std::string_view format_key = key_of(json, "checkpoint_format", "format");
  const std::string format = lower_text(json, format_key, "gptq");
  if (format == "marlin" || json.is_set("is_marlin_format")) return read_marlin(json);
  if (format != "gptq" && format != "gptq_v2") {
    refuse_setting(json, format_key, "gptq, gptq_v2 and marlin");
  }
  // Each of these changes what the layer computes from its tensors.
  for (const char* key : {"adapter", "rotation"}) {
    if (json.is_set(key)) refuse_setting(json, key, "plain GPTQ");
  }
  using Zeros = GptqSettings::Zeros;
  const bool by_gptqmodel = json.text_of("meta").find("gptqmodel") != std::string::npos;
  const Zeros version_1 = by_gptqmodel ? Zeros::PlusOnePerWord : Zeros::PlusOnePerField;
  const GptqSettings common =
      override_gptq(json, {.zeros = format == "gptq" ? version_1 : Zeros::AsStored});
  const auto rule_for = [rules = read_gptq_rules(json, common)](std::string_view module) {
    return *std::ranges::find_if(
        rules, [&](const GptqRule& rule) { return rule.pattern.match_start(module).has_value(); });
  };
  return {fmt::format("GPTQ, {} bits, {}{}", common.bits, describe_groups(common.group_size),
                      common.act_order ? ", act-order" : ""),
          [=](std::string_view module) { return gptq_importer(rule_for(module).settings); },
          [=](std::string_view module) { return rule_for(module).skips; }};
}

// The oldest files do not say.
std::string method_of(const JsonObject& json) {
  if (json.has("quant_method")) return lower_text(json, "quant_method", "");
  if (json.has("load_in_4bit") || json.has("load_in_8bit")) return "bitsandbytes";
  if (json.has("zero_point")) return "awq";
  if (json.has("bits")) return "gptq";
  refuse("{}: \"quant_method\" is missing, so the weights cannot be read", json.source());
}

Settings read_settings(const JsonObject& json) {
  const std::string method = method_of(json);
  if (method == "bitsandbytes") return read_bitsandbytes(json);
  if (method == "gptq") return read_gptq(json);
  if (method == "marlin") return read_marlin(json);
  if (method == "awq") return read_awq(json);
  if (method == "compressed-tensors") return read_compressed_tensors(json);
  if (method == "fp8") return read_fp8(json);
  if (method == "mxfp4") return read_mxfp4();
  refuse_setting(json, "quant_method",
                 "bitsandbytes, gptq, awq, compressed-tensors, fp8 and mxfp4");
}

}  // namespace

std::optional<StoredQuantization> StoredQuantization::read(const Path& folder) {
  const std::optional<JsonObject> source = find_source(folder);
  if (!source) return std::nullopt;
  StoredQuantization quantization;
  quantization.settings_ = std::make_shared<const Settings>(read_settings(*source));
  return quantization;
}

std::string StoredQuantization::describe() const { return settings_->description; }

std::optional<PackedLayout> StoredQuantization::layout_of(std::string_view module,
                                                          int64_t out_features,
                                                          int64_t in_features) const {
  if (settings_->skips(module)) return std::nullopt;
  return importer_for(module)->layout(out_features, in_features);
}

bool StoredQuantization::packs_fused_experts() const { return settings_->packs_fused_experts; }

std::unique_ptr<Importer> StoredQuantization::importer_for(std::string_view module) const {
  return settings_->importer_for(module);
}

}  // namespace shardtune
