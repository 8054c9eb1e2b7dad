#pragma once
// What the readers of each quantization method's settings share.

#include <functional>

#include "core/json.h"
#include "io/weights/stored_quantization.h"
#include "quant/importer.h"

namespace shardtune {

struct StoredQuantization::Settings {
  std::string description;
  std::function<std::unique_ptr<Importer>(std::string_view module)> importer_for;
  std::function<bool(std::string_view module)> skips;
  bool packs_fused_experts = true;
};

namespace quantization_settings {

std::string lower_text(const JsonObject& json, std::string_view key, std::string fallback);
// The first of a setting's two names that is present.
std::string_view key_of(const JsonObject& json, std::string_view name, std::string_view other);
[[noreturn]] void refuse_setting(const JsonObject& json, std::string_view key,
                                 std::string_view supported);
int read_bits_setting(const JsonObject& json, std::string_view key, int fallback);
int64_t read_group_size(const JsonObject& json, int64_t fallback);
std::string describe_groups(int64_t size);
// With the rows and columns of a block that `key` gives; 128 of each if it is absent.
Fp8Settings with_blocks(Fp8Settings settings, const JsonObject& json, std::string_view key);
std::string describe_fp8(const Fp8Settings& settings);

StoredQuantization::Settings read_compressed_tensors(const JsonObject& json);

}  // namespace quantization_settings
}  // namespace shardtune
