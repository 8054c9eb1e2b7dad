#include "backend/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/hash.h"
#include "quant/quantize.h"

namespace shardtune::test {
namespace {

template <typename T>
T* section(std::vector<std::byte>& bytes, int64_t offset) {
  return reinterpret_cast<T*>(bytes.data() + offset);
}

// Any run of bits is a valid run of codes.
void fill_affine(const PackedLayout& layout, const std::string& name, double deviation,
                 std::vector<std::byte>& bytes) {
  const PackedSections sections = sections_of(layout);
  const uint64_t key = hash_text(name);
  const int levels = 1 << layout.bits;
  for (int64_t i = 0; i < layout.rows * layout.affine_row_bytes(); ++i) {
    bytes[sections.codes + i] = static_cast<std::byte>(random_bits(key, i));
  }
  for (int64_t i = 0; i < layout.rows * layout.groups_per_row(); ++i) {
    section<float>(bytes, sections.scales)[i] =
        static_cast<float>(deviation * (1 + (3 * random_uniform(key + 1, i))) / levels);
    // GPTQ's first version can ask for a zero of `levels`.
    section<uint16_t>(bytes, sections.zeros)[i] = random_bits(key + 2, i) % (levels + 1);
  }
  if (layout.has_float_codes) {
    // Up to 240, which leaves out NaN.
    for (int64_t i = sections.codes; i < sections.scales; ++i) bytes[i] &= std::byte{0xf7};
  }
  if (layout.has_group_index) {
    std::ranges::copy(integers_below(layout.groups_per_row(), layout.cols, name),
                      section<int32_t>(bytes, sections.group_index));
  }
  section<PackedHeader>(bytes, 0)->max_magnitude = static_cast<float>(4 * deviation);
}

// Imported weights have block sizes that quantize() does not make.
void fill_four_bit(const PackedLayout& layout, const std::string& name, double deviation,
                   std::vector<std::byte>& bytes) {
  const PackedSections sections = sections_of(layout);
  const uint64_t key = hash_text(name);
  const auto size = static_cast<float>(deviation);
  PackedHeader& header = *section<PackedHeader>(bytes, 0);
  header = {.max_magnitude = 3 * size, .scale_offset = layout.double_quant ? 2 * size : 0};
  std::ranges::copy(four_bit_rule(layout.format).codebook, header.codebook);
  std::ranges::copy(signed_dynamic_map(), header.scale_map);
  const int64_t floats = layout.double_quant ? sections.nested_scales : sections.scales;
  for (int64_t i = sections.codes; i < floats; ++i)
    bytes[i] = static_cast<std::byte>(random_bits(key, i));
  for (int64_t i = floats; i < sections.bytes; i += 4) {
    *section<float>(bytes, i) =
        size * (random_uniform(key, i) + (layout.double_quant ? 0.0F : 1.0F));
  }
}

std::vector<uint32_t> row_keys(int64_t rows) {
  const std::vector<int32_t> keys = integers_below(int64_t{1} << 32, rows, "row keys");
  return {keys.begin(), keys.end()};
}

uint32_t layer_key(const std::string& suffix) { return static_cast<uint32_t>(hash_text(suffix)); }

PackedLayout sized(const Rig& rig, PackedLayout layout, int64_t rows, int64_t cols) {
  if (layout == kNative) layout.dtype = rig.precision();
  if (layout.format == Format::Affine && layout.group == 0) layout.group = cols;
  layout.rows = rows;
  layout.cols = cols;
  return layout;
}

std::vector<std::byte> random_packed(Rig& rig, const std::string& name, const PackedLayout& layout,
                                     double deviation) {
  const int64_t rows = layout.rows;
  const int64_t cols = layout.cols;
  std::vector<std::byte> bytes(packed_bytes(layout));
  std::vector<float> floats(rows * cols);
  const Matrix values{floats.data(), DType::F32, rows, cols, cols};
  if (layout.format == Format::Affine) {
    fill_affine(layout, name, deviation, bytes);
  } else if (layout.format != Format::Dense && layout.group != kNf4.group) {
    fill_four_bit(layout, name, deviation, bytes);
  } else {
    normal(name, rows, cols, deviation).write(values);
    quantize(floats.data(), DType::F32, layout, bytes.data());
  }
  unpack_rows({layout, bytes.data()}, 0, rows, floats.data(), cols);
  rig.note(name, Grid::read(values));
  return bytes;
}

}  // namespace

PackedMatrix packed_weights(Rig& rig, const std::string& name, int64_t count, PackedLayout layout,
                            int64_t rows, int64_t cols, double deviation) {
  layout = sized(rig, layout, rows, cols);
  std::vector<std::byte> all;
  for (int64_t i = 0; i < count; ++i) {
    const auto bytes = random_packed(rig, fmt::format("{} {}", name, i), layout, deviation);
    all.insert(all.end(), bytes.begin(), bytes.end());
  }
  return {layout, rig.upload(name, all)};
}

PackedMatrix packed_weight(Rig& rig, const std::string& name, PackedLayout layout, int64_t rows,
                           int64_t cols, double deviation) {
  layout = sized(rig, layout, rows, cols);
  return {layout, rig.upload(name, random_packed(rig, name, layout, deviation))};
}

double adapter_scale(int64_t lora_rank) { return 24.0F / static_cast<float>(lora_rank); }

Adapter random_adapter(Rig& rig, const std::string& suffix, int64_t lora_rank, int64_t rows,
                       int64_t in_features, int64_t out_features, float dropout) {
  const double scale = adapter_scale(lora_rank);
  const double b_deviation = 1 / (scale * std::sqrt(lora_rank));
  Adapter adapter{
      .lora_rank = lora_rank,
      .scale = static_cast<float>(scale),
      .a =
          rig.weights("a" + suffix, lora_rank, in_features, 1 / std::sqrt(in_features)).as<float>(),
      .b = rig.weights("b" + suffix, out_features, lora_rank, b_deviation).as<float>()};
  if (dropout > 0) {
    adapter.dropout = {dropout, layer_key(suffix), rig.upload("row keys", row_keys(rows))};
  }
  return adapter;
}

Grid define_down(const Grids& inputs, const std::string& suffix, const Grid& x, float dropout) {
  const std::vector<uint32_t> keys = row_keys(x.rows());
  const Dropout mask{dropout, layer_key(suffix), keys.data()};
  const Grid kept = Grid::of(x.rows(), x.cols(), [&](int64_t row, int64_t column) {
    return mask.keeps(mask.key_of_row(row), column) ? x(row, column) / (1.0 - dropout) : 0;
  });
  return kept * inputs.at("a" + suffix).transposed();
}

void thin_output(Rig& rig, const std::string& name, Matrix thin, int64_t first, int64_t lora_rank) {
  rig.output(name, thin.column_range(first, lora_rank), kProduct);
  rig.zeros("the padding of " + name,
            thin.column_range(first + lora_rank, thin_width(lora_rank) - lora_rank));
}

}  // namespace shardtune::test
