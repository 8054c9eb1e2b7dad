#include "core/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/error.h"

namespace shardtune {
namespace {

struct DTypeFacts {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<DTypeFacts, 12> kFacts = {{{"fp32", 4},
                                                {"bf16", 2},
                                                {"fp16", 2},
                                                {"fp64", 8},
                                                {"int64", 8},
                                                {"int32", 4},
                                                {"int16", 2},
                                                {"int8", 1},
                                                {"uint8", 1},
                                                {"bool", 1},
                                                {"fp8", 1},
                                                {"e8m0", 1}}};

template <typename Stored, typename Convert>
void read_each(const void* from, int64_t count, float* to, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, static_cast<const char*>(from) + i * sizeof(Stored), sizeof(Stored));
    to[i] = convert(value);
  }
}

template <typename Convert>
void write_each(const float* from, int64_t count, void* to, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = convert(from[i]);
    std::memcpy(static_cast<char*>(to) + i * sizeof(value), &value, sizeof(value));
  }
}

// NaN and infinity have every bit of the exponent set. With no early exit, the loop is vectorized.
template <typename Bits>
bool none_has_all(Bits exponent, const void* values, int64_t count) {
  Bits found = 0;
  for (int64_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, static_cast<const char*>(values) + i * sizeof(Bits), sizeof(Bits));
    found |= (bits & exponent) == exponent ? 1 : 0;
  }
  return found == 0;
}

}  // namespace

int64_t size_of(DType dtype) { return kFacts.at(static_cast<size_t>(dtype)).bytes; }
std::string_view name_of(DType dtype) { return kFacts.at(static_cast<size_t>(dtype)).name; }
bool is_floating(DType dtype) { return dtype <= DType::F64; }

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return NAN;
  return f16_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 0x1p8F;
}

float e8m0_to_float(uint8_t bits) { return bits == 0xff ? NAN : std::ldexp(1.0F, bits - 127); }

uint16_t float_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  // One product moves the exponent's bias from 15 to 127 and normalizes subnormals.
  return std::bit_cast<float>(sign |
                              std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F));
}

uint16_t float_to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const float magnitude = std::fabs(value);
  uint32_t bits = 0;
  if (std::isnan(value)) {
    bits = 0x7e00;
  } else if (magnitude >= 65520.0F) {
    bits = 0x7c00;
  } else if (magnitude < 0x1p-14F) {
    bits = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
    bits = (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(sign | bits);
}

void to_float(const void* from, DType dtype, int64_t count, float* to) {
  const auto cast = [](auto value) { return static_cast<float>(value); };
  switch (dtype) {
    case DType::F32:
      return read_each<float>(from, count, to, cast);
    case DType::BF16:
      return read_each<uint16_t>(from, count, to,
                                 [](uint16_t bits) { return bf16_to_float(bits); });
    case DType::F16:
      return read_each<uint16_t>(from, count, to, [](uint16_t bits) { return f16_to_float(bits); });
    case DType::F64:
      return read_each<double>(from, count, to, cast);
    case DType::I64:
      return read_each<int64_t>(from, count, to, cast);
    case DType::I32:
      return read_each<int32_t>(from, count, to, cast);
    case DType::I16:
      return read_each<int16_t>(from, count, to, cast);
    case DType::I8:
      return read_each<int8_t>(from, count, to, cast);
    case DType::U8:
    case DType::Bool:
      return read_each<uint8_t>(from, count, to, cast);
    case DType::E4M3:
      return read_each<uint8_t>(from, count, to, e4m3_to_float);
    case DType::E8M0:
      return read_each<uint8_t>(from, count, to, e8m0_to_float);
  }
}

void from_float(const float* from, int64_t count, DType dtype, void* to) {
  ST_ASSERT(is_floating(dtype));
  if (dtype == DType::F32) return write_each(from, count, to, [](float x) { return x; });
  if (dtype == DType::BF16)
    return write_each(from, count, to, [](float x) { return float_to_bf16(x); });
  if (dtype == DType::F16)
    return write_each(from, count, to, [](float x) { return float_to_f16(x); });
  write_each(from, count, to, [](float x) { return double{x}; });
}

bool all_finite(const void* values, DType dtype, int64_t count) {
  if (dtype == DType::BF16) return none_has_all<uint16_t>(0x7f80, values, count);
  if (dtype == DType::F16) return none_has_all<uint16_t>(0x7c00, values, count);
  if (dtype == DType::F32) return none_has_all<uint32_t>(0x7f800000, values, count);
  return dtype != DType::F64 || none_has_all(uint64_t{0x7ff} << 52, values, count);
}

}  // namespace shardtune
