// Quantizing on load, against bitsandbytes (scripts/reference/stored_formats.py).

#include <cmath>
#include <cstring>
#include <limits>

#include "io/weights/tensor_file.h"
#include "support/files.h"
#include "support/packed.h"

namespace shardtune::test {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;

const NamedTensor& reference(std::string_view name) {
  static const auto tensors =
      read_tensors(source_path("tests/fixtures/weights/bitsandbytes.safetensors"));
  return *find_tensor(tensors, name);
}

Packed quantize_reference(std::string_view name, Quantization kind, bool double_quant = false) {
  const NamedTensor& weight = reference(name);
  return Packed::quantized(
      weight.bytes.data(), weight.dtype,
      layout_for(kind, double_quant, weight.shape[0], weight.shape[1], DType::F32));
}

std::vector<std::byte> bytes_like(const NamedTensor& model, const void* data) {
  return NamedTensor::of("", model.dtype, model.shape, data).bytes;
}

#define EXPECT_BITS_OF(name, data) \
  EXPECT_THAT(bytes_like(reference(name), data), ElementsAreArray(reference(name).bytes))

TEST(Quantize, DynamicMapsAreThoseOfBitsandbytes) {
  EXPECT_BITS_OF("signed_map", signed_dynamic_map().data());
  EXPECT_BITS_OF("unsigned_map", unsigned_dynamic_map().data());
}

TEST(Quantize, Nf4MatchesBitsandbytesWhereBlocksSpanRowsOrHoldOnlyZeros) {
  const Packed packed = quantize_reference("ragged", Quantization::Nf4);
  EXPECT_BITS_OF("ragged.nf4", packed.sections().codes);
  EXPECT_BITS_OF("ragged.absmax", packed.sections().scales);
}

TEST(Quantize, DoubleQuantizationMatchesBitsandbytes) {
  const Packed packed = quantize_reference("nested", Quantization::Nf4, true);
  EXPECT_BITS_OF("nested.nf4", packed.sections().codes);
  EXPECT_BITS_OF("nested.absmax", packed.sections().scale_codes);
  // PyTorch sums the mean in fp32, in an order that depends on the device, so it may be an ulp off.
  const float offset = reference("nested.offset").floats()[0];
  const float ulp = std::nextafter(offset, 1.0F) - offset;
  EXPECT_NEAR(packed.sections().header->scale_offset, offset, ulp);
  const std::vector<float> nested = reference("nested.nested_absmax").floats();
  for (size_t i = 0; i < nested.size(); ++i) {
    EXPECT_NEAR(packed.sections().nested_scales[i], nested[i], ulp);
  }
}

// By value: FP4 has two codes for zero, and bitsandbytes' kernels differ in which they take.
TEST(Quantize, Fp4MatchesBitsandbytes) {
  EXPECT_THAT(quantize_reference("ragged", Quantization::Fp4).unpacked(),
              ElementsAreArray(reference("ragged.fp4_values").floats()));
}

TEST(Quantize, Int8MatchesBitsandbytes) {
  const Packed packed = quantize_reference("ragged", Quantization::Int8);
  const std::vector<float> codes = reference("ragged.int8").floats();
  const std::vector<float> absmax = reference("ragged.SCB").floats();
  const std::vector<float> values = packed.unpacked();
  for (size_t i = 0; i < codes.size(); ++i) {
    ASSERT_EQ(values[i], codes[i] * (absmax[i / packed.layout.cols] / 127)) << "element " << i;
  }
}

TEST(Quantize, DenseMatricesAreConvertedAndPaddedWithZeroRows) {
  const std::vector<float> values = {1, 2.5F, -3, 4, 5, 6, 7, 8, 1.00390625F};
  for (const DType dtype : {DType::F32, DType::BF16, DType::F16}) {
    const PackedLayout layout = layout_for(Quantization::None, false, 1, 9, dtype);
    const Packed packed = Packed::quantized(values.data(), DType::F32, layout);
    std::vector<float> expected = values;
    if (dtype == DType::BF16) expected.back() = 1;
    expected.resize(kDenseRowMultiple * 9);
    std::vector<float> rows(expected.size(), -1);
    unpack_rows({layout, packed.bytes.data()}, 0, kDenseRowMultiple, rows.data(), 9);
    EXPECT_EQ(rows, expected) << name_of(dtype);
  }
}

TEST(Quantize, WeightsThatAreNotFiniteAreRefused) {
  for (const float bad : {NAN, -INFINITY}) {
    for (const Quantization kind : {Quantization::Nf4, Quantization::Fp4, Quantization::Int8}) {
      std::vector<float> values(200, 1);
      values[77] = bad;
      const PackedLayout layout = layout_for(kind, kind == Quantization::Nf4, 2, 100, DType::F32);
      EXPECT_THAT(refusal_of([&] { Packed::quantized(values.data(), DType::F32, layout); }),
                  HasSubstr("NaN or infinite"));
    }
  }
}

}  // namespace
}  // namespace shardtune::test
