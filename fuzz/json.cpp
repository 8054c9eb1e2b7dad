// The input is JSON or JSON Lines, in any encoding.

#include "data/readers/formats.h"

#include "rows.h"

namespace shardtune::fuzz {
namespace {

void check_json(std::string_view file) { check_rows(data::read_json(input_of(file)), file); }

}  // namespace
}  // namespace shardtune::fuzz

ST_FUZZ_TARGET(shardtune::fuzz::check_json)
