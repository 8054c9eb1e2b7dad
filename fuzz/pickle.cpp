// The input is a file written by torch.save, in the zip or the legacy format.

#include "io/weights/torch_file.h"

#include "tensors.h"

namespace shardtune::fuzz {
namespace {

void check_pickle(std::string_view file) { check_bounds(parse_torch_file(file, "input"), file); }

}  // namespace
}  // namespace shardtune::fuzz

ST_FUZZ_TARGET(shardtune::fuzz::check_pickle)
