#pragma once
// State dicts written by torch.save, such as pytorch_model.bin, in the zip or the legacy format.
// Nothing in the file is executed.

#include <string_view>
#include <vector>

#include "io/weights/tensor_file.h"

namespace shardtune {

// Lists the tensors of a whole file's `contents`. Each lies inside them, whatever its strides.
// Refuses anything malformed or other than tensors, naming `source`.
std::vector<TensorRecord> parse_torch_file(std::string_view contents, std::string_view source);

}  // namespace shardtune
