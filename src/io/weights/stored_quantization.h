#pragma once
// How an already quantized folder is stored, from its settings files alone.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "quant/packed.h"

namespace shardtune {

class Importer;

// Of config.json, or of its text_config.
inline constexpr std::array kQuantizationKeys = {"quantization_config", "compression_config"};

class StoredQuantization {
 public:
  // Empty for a folder of plain weights. Refuses a scheme that we cannot read, by name.
  static std::optional<StoredQuantization> read(const Path& folder);

  // For the log: "GPTQ, 4 bits, groups of 128, act-order".
  std::string describe() const;
  // The layout that the settings imply for a linear that is no head; empty if they leave it
  // unquantized. This is for planning: WeightStore::packed_layout goes by the tensors.
  std::optional<PackedLayout> layout_of(std::string_view module, int64_t out_features,
                                        int64_t in_features) const;
  // bitsandbytes takes only linears, so it leaves those as they are.
  bool packs_fused_experts() const;
  // For a linear whose tensors are quantized.
  std::unique_ptr<Importer> importer_for(std::string_view module) const;

  struct Settings;

 private:
  std::shared_ptr<const Settings> settings_;
};

}  // namespace shardtune
