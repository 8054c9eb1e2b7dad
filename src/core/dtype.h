#pragma once
// Element types, and conversion between the floating-point ones on the host.

#include <cstdint>
#include <string_view>

namespace shardtune {

// The 8-bit floats are a quantized file's codes and scales. They do not count as floating.
enum class DType : uint8_t { F32, BF16, F16, F64, I64, I32, I16, I8, U8, Bool, E4M3, E8M0 };

int64_t size_of(DType dtype);
// "fp32", "bf16", "fp16", "int32" and so on.
std::string_view name_of(DType dtype);
bool is_floating(DType dtype);

float bf16_to_float(uint16_t bits);
float f16_to_float(uint16_t bits);
float e4m3_to_float(uint8_t bits);
float e8m0_to_float(uint8_t bits);
// Both round to nearest, ties to even.
uint16_t float_to_bf16(float value);
uint16_t float_to_f16(float value);

// Converts `count` elements. Neither pointer needs any alignment. from_float writes floating types.
void to_float(const void* from, DType dtype, int64_t count, float* to);
void from_float(const float* from, int64_t count, DType dtype, void* to);

// Whether none of `count` elements is NaN or infinite. It runs at the speed of memory.
bool all_finite(const void* values, DType dtype, int64_t count);

}  // namespace shardtune
