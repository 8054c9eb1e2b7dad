#pragma once
// Packed weights and adapters for tests.

#include "backend/rig.h"

namespace shardtune::test {

// Layouts without their sizes. kNative is Dense in the precision under test.
inline constexpr PackedLayout kDense32{.dtype = DType::F32};
inline constexpr PackedLayout kNative{.dtype = DType::Bool};
inline constexpr PackedLayout kNf4{.format = Format::Nf4, .group = 64};
inline constexpr PackedLayout kNf4Double{.format = Format::Nf4, .group = 64, .double_quant = true};
inline constexpr PackedLayout kFp4{.format = Format::Fp4, .group = 64};
inline constexpr PackedLayout kFp4Double{.format = Format::Fp4, .group = 64, .double_quant = true};
// A group of 0 is a whole row.
constexpr PackedLayout affine(int bits, int64_t group, bool shuffled = false) {
  return {.format = Format::Affine, .group = group, .bits = bits, .has_group_index = shuffled};
}
inline constexpr PackedLayout kFp8{
    .format = Format::Affine, .group = 128, .bits = 8, .has_float_codes = true};

// Random matrices on the device, one after the other. The input "`name` i" has the values of each.
PackedMatrix packed_weights(Rig& rig, const std::string& name, int64_t count, PackedLayout layout,
                            int64_t rows, int64_t cols, double deviation);
// A random [rows, cols] matrix on the device. Its unpacked values are the input `name`.
PackedMatrix packed_weight(Rig& rig, const std::string& name, PackedLayout layout, int64_t rows,
                           int64_t cols, double deviation);

// The inputs are "a" and "b" with `suffix`. Its term is as large as a frozen product's, so that
// neither hides a fault in the other. The gradients are left for the caller.
Adapter random_adapter(Rig& rig, const std::string& suffix, int64_t lora_rank, int64_t rows,
                       int64_t in_features, int64_t out_features, float dropout);
double adapter_scale(int64_t lora_rank);
// dropout(x) * a^T for that adapter.
Grid define_down(const Grids& inputs, const std::string& suffix, const Grid& x, float dropout);

// Declares one adapter's columns of a thin matrix as an output, and their padding as zeros.
void thin_output(Rig& rig, const std::string& name, Matrix thin, int64_t first, int64_t lora_rank);

// An operand is rounded on its way into the product, and so perhaps are the other and the result.
inline constexpr Tolerance kProduct{2};
// E4M3 keeps three bits, which costs each operand 2.7% and the product 3.8%.
inline constexpr Tolerance kFp8Product{.least = 0.05};

}  // namespace shardtune::test
