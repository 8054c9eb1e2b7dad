#pragma once
// Reading and writing safetensors files.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "io/tensor.h"
#include "io/weights/tensor_file.h"

namespace shardtune {

// Lists the tensors of a whole file's `contents`, touching only its header. Refuses anything
// malformed, naming `source`.
std::vector<TensorRecord> parse_safetensors(std::string_view contents, std::string_view source);

// The bytes that precede the data of `tensors`, which follows in this order with no gaps. Reads
// names, dtypes and shapes alone.
std::string safetensors_header(std::span<const TensorRecord> tensors);

// The file is whole or absent.
void write_safetensors(const Path& path, std::span<const NamedTensor> tensors);

}  // namespace shardtune
