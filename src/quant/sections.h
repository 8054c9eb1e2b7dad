#pragma once
// Typed pointers into a packed matrix in host memory, for the code that fills and reads one.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "quant/packed.h"

namespace shardtune {

// Byte is std::byte or const std::byte. Not for Dense.
template <typename Byte>
struct Sections {
  template <typename T>
  using Pointer = std::conditional_t<std::is_const_v<Byte>, const T*, T*>;

  Sections(const PackedLayout& layout, Byte* data) : Sections(layout, sections_of(layout), data) {}

  // The scale of a block of Nf4 or Fp4.
  float block_scale(int64_t block) const {
    if (!layout.double_quant) return scales[block];
    return header->scale_map[scale_codes[block]] * nested_scales[block / kNestedBlock] +
           header->scale_offset;
  }

  PackedLayout layout;
  Pointer<PackedHeader> header;
  Pointer<uint8_t> codes;
  Pointer<float> scales;
  Pointer<uint8_t> scale_codes;  // in place of `scales`, with double_quant
  Pointer<float> nested_scales;
  Pointer<uint16_t> zeros;
  Pointer<int32_t> group_index;

 private:
  Sections(const PackedLayout& layout, const PackedSections& at, Byte* data)
      : layout(layout),
        header(reinterpret_cast<Pointer<PackedHeader>>(data)),
        codes(reinterpret_cast<Pointer<uint8_t>>(data + at.codes)),
        scales(reinterpret_cast<Pointer<float>>(data + at.scales)),
        scale_codes(reinterpret_cast<Pointer<uint8_t>>(data + at.scales)),
        nested_scales(reinterpret_cast<Pointer<float>>(data + at.nested_scales)),
        zeros(reinterpret_cast<Pointer<uint16_t>>(data + at.zeros)),
        group_index(reinterpret_cast<Pointer<int32_t>>(data + at.group_index)) {}
};

using WritableSections = Sections<std::byte>;

// Value `index` of an LSB-first stream of values of up to 8 bits.
inline uint32_t read_bits(const uint8_t* stream, int64_t index, int bits) {
  const int64_t first = index * bits;
  uint32_t window = stream[first / 8];
  if (first % 8 + bits > 8) window |= uint32_t{stream[first / 8 + 1]} << 8;
  return (window >> (first % 8)) & ((1U << bits) - 1);
}

// Zeroes a matrix, padding included, so that equal weights give equal bytes.
WritableSections start_packing(const PackedLayout& layout, std::byte* packed);

// Sets max_magnitude from the scales. Refuses scales that are not finite.
void finish_packing(const WritableSections& matrix);

}  // namespace shardtune
