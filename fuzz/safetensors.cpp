// The input is a safetensors file.

#include "io/weights/safetensors.h"

#include "tensors.h"

namespace shardtune::fuzz {
namespace {

void check_safetensors(std::string_view file) {
  check_bounds(parse_safetensors(file, "input"), file);
}

}  // namespace
}  // namespace shardtune::fuzz

ST_FUZZ_TARGET(shardtune::fuzz::check_safetensors)
