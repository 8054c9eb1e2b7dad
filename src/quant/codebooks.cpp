// The constants of bitsandbytes' formats.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "quant/quantize.h"

namespace shardtune {
namespace {

constexpr FourBitRule nf4_rule() {
  FourBitRule rule{.codebook = {-1.0F, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F,
                                -0.18477343F, -0.091050036F, 0.0F, 0.0795803F, 0.1609302F,
                                0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F,
                                1.0F}};
  for (uint8_t i = 0; i < 16; ++i) rule.code_of_rank[i] = i;
  for (int i = 0; i < 15; ++i) rule.thresholds[i] = (rule.codebook[i] + rule.codebook[i + 1]) / 2;
  return rule;
}

constexpr FourBitRule fp4_rule() {
  constexpr std::array<float, 8> kTwelfths = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
  FourBitRule rule{.thresholds = {0.00260417F, 0.0859375F, 0.20833333F, 0.29166667F, 0.4166667F,
                                  0.583333F, 0.8333333F},
                   .code_of_rank = {0, 1, 6, 7, 4, 5, 2, 3}};
  for (int i = 0; i < 8; ++i) {
    rule.codebook[i] = kTwelfths[i] / 12;
    rule.codebook[i + 8] = -rule.codebook[i];
    rule.thresholds[i + 7] = std::numeric_limits<float>::infinity();
  }
  return rule;
}

// Edge j of `cells` equal cells of [0.1, 1], rounded as torch.linspace rounds it.
float cell_edge(int j, int cells) {
  const float width = (1.0F - 0.1F) / static_cast<float>(cells);
  return j < (cells + 1) / 2 ? std::fma(width, static_cast<float>(j), 0.1F)
                             : std::fma(-width, static_cast<float>(cells - j), 1.0F);
}

// Seven decades, each cut twice as finely as the one below.
std::array<float, 256> dynamic_map(bool is_signed) {
  std::array<float, 256> map = {0, 1};
  size_t used = 2;
  int cells = is_signed ? 1 : 2;
  for (const float decade : {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1.0F}) {
    for (int j = 0; j < cells; ++j) {
      const float value = decade * ((cell_edge(j, cells) + cell_edge(j + 1, cells)) / 2);
      map.at(used++) = value;
      if (is_signed) map.at(used++) = -value;
    }
    cells *= 2;
  }
  std::sort(map.begin(), map.end());
  return map;
}

}  // namespace

const FourBitRule& four_bit_rule(Format format) {
  static constexpr FourBitRule kNf4 = nf4_rule();
  static constexpr FourBitRule kFp4 = fp4_rule();
  ST_ASSERT(format == Format::Nf4 || format == Format::Fp4);
  return format == Format::Nf4 ? kNf4 : kFp4;
}

const std::array<float, 256>& signed_dynamic_map() {
  static const std::array<float, 256> map = dynamic_map(true);
  return map;
}

const std::array<float, 256>& unsigned_dynamic_map() {
  static const std::array<float, 256> map = dynamic_map(false);
  return map;
}

}  // namespace shardtune
