#pragma once
// One tiny Llama in every stored format, from scripts/reference/*_formats.py.

#include <array>

#include "support/files.h"

namespace shardtune::test {

inline constexpr std::array kStoredFormats = {
    "bnb_nf4",          "bnb_fp4",        "bnb_int8",     "gptq_2", "gptq_3", "gptq_4_act_order",
    "gptq_8",           "gptqmodel_v1",   "gptqmodel_v2", "marlin", "awq",    "compressed_w4",
    "compressed_mixed", "compressed_fp8", "block_fp8"};

inline Path stored_format_path(std::string_view name) {
  return source_path("tests/fixtures/weights/formats") / name;
}

}  // namespace shardtune::test
