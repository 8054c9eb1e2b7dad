#include "quant/importer.h"

#include <algorithm>

#include "core/error.h"
#include "core/shape.h"

namespace shardtune {

int64_t TensorForm::bytes() const { return element_count(shape) * size_of(dtype); }

bool ModuleTensors::are_quantized() const {
  for (const char* suffix : {"qweight", "B", "SCB", "weight.absmax", "weight_packed", "blocks"}) {
    if (find(suffix)) return true;
  }
  const std::optional<TensorForm> weight = find("weight");
  return weight && !is_floating(weight->dtype);
}

TensorForm ModuleTensors::require(std::string_view suffix) const {
  std::optional<TensorForm> form = find(suffix);
  if (!form) refuse("{}.{} is missing, but the quantization_config calls for it", where(), suffix);
  return *std::move(form);
}

void ModuleTensors::require(std::string_view suffix, DType dtype,
                            const std::vector<int64_t>& shape) const {
  const TensorForm form = require(suffix);
  if (form.shape == shape && (is_floating(dtype) ? is_floating(form.dtype) : form.dtype == dtype)) {
    return;
  }
  refuse("{}.{} is {} {}, but the model's sizes and quantization_config call for {} {}", where(),
         suffix, name_of(form.dtype), format_shape(form.shape),
         is_floating(dtype) ? "floats" : name_of(dtype), format_shape(shape));
}

std::vector<uint8_t> ModuleTensors::bytes(std::string_view suffix) const {
  std::vector<uint8_t> data(require(suffix).bytes());
  read(suffix, data.data());
  return data;
}

std::vector<float> ModuleTensors::floats(std::string_view suffix) const {
  const TensorForm form = require(suffix);
  std::vector<float> values(element_count(form.shape));
  to_float(bytes(suffix).data(), form.dtype, std::ssize(values), values.data());
  return values;
}

void Importer::import(const ModuleTensors& tensors, const PackedLayout& layout,
                      std::byte* packed) const {
  const WritableSections out = start_packing(layout, packed);
  fill(tensors, out);
  try {
    finish_packing(out);
  } catch (const InputError& error) {
    refuse("{}: {}", tensors.where(), error.what());
  }
}

PackedLayout affine_layout(int64_t rows, int64_t cols, int bits, int64_t group_size) {
  const int64_t group = group_size == kOneGroupPerRow ? cols : std::min(group_size, cols);
  return {.format = Format::Affine, .rows = rows, .cols = cols, .group = group, .bits = bits};
}

void check_group_index(const ModuleTensors& tensors, std::string_view suffix,
                       const PackedLayout& layout, std::string_view key) {
  if (!layout.has_group_index && !tensors.find(suffix)) return;
  const bool wide = tensors.require(suffix).dtype == DType::I64;
  tensors.require(suffix, wide ? DType::I64 : DType::I32, {layout.cols});
  int64_t k = 0;
  for (const float stored : tensors.floats(suffix)) {
    if (stored < 0 || stored >= static_cast<float>(layout.groups_per_row())) {
      refuse("{}.{} names group {}, but there are {}", tensors.where(), suffix, stored,
             layout.groups_per_row());
    }
    if (!layout.has_group_index && static_cast<int64_t>(stored) != k++ / layout.group) {
      refuse("{}.{} is out of order, but {} is false; set it in quantization_config",
             tensors.where(), suffix, key);
    }
  }
}

void fill_group_index(const ModuleTensors& tensors, std::string_view suffix,
                      const WritableSections& out) {
  if (!out.layout.has_group_index) return;
  std::ranges::transform(tensors.floats(suffix), out.group_index,
                         [](float group) { return static_cast<int32_t>(group); });
}

}  // namespace shardtune
