#include "io/weights/quantization_settings.h"

#include "core/error.h"
#include "core/text.h"
#include "quant/importer.h"

namespace shardtune::quantization_settings {

std::string lower_text(const JsonObject& json, std::string_view key, std::string fallback) {
  return lower_case(json.get<std::string>(key, std::move(fallback)));
}

std::string_view key_of(const JsonObject& json, std::string_view name, std::string_view other) {
  return json.has(name) || !json.has(other) ? name : other;
}

void refuse_setting(const JsonObject& json, std::string_view key, std::string_view supported) {
  refuse(
      "{}: \"{}\": {} is not supported, only {}; use such a copy of the model, or the "
      "unquantized one",
      json.source(), key, json.text_of(key), supported);
}

int64_t read_group_size(const JsonObject& json, int64_t fallback) {
  const std::string_view key = key_of(json, "group_size", "q_group_size");
  const auto size = json.get<int64_t>(key, fallback);
  if (size < 1 && size != kOneGroupPerRow) refuse_setting(json, key, "positive sizes and -1");
  return size;
}

std::string describe_groups(int64_t size) {
  return size == kOneGroupPerRow ? "one group a row" : fmt::format("groups of {}", size);
}

int read_bits_setting(const JsonObject& json, std::string_view key, int fallback) {
  const auto bits = json.get<int64_t>(key, fallback);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) refuse_setting(json, key, "2, 3, 4 and 8");
  return static_cast<int>(bits);
}

Fp8Settings with_blocks(Fp8Settings settings, const JsonObject& json, std::string_view key) {
  const auto block = json.get(key, std::vector<int64_t>{128, 128});
  if (block.size() != 2 || block[0] < 1 || block[1] < 1)
    refuse_setting(json, key, "two positive sizes");
  settings.block_rows = block[0];
  settings.block_cols = block[1];
  return settings;
}

std::string describe_fp8(const Fp8Settings& settings) {
  if (settings.block_cols != kOneGroupPerRow)
    return fmt::format("FP8, blocks of {} x {}", settings.block_rows, settings.block_cols);
  return settings.block_rows == 1 ? "FP8, a scale for each row" : "FP8, one scale";
}

}  // namespace shardtune::quantization_settings
