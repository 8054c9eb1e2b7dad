// The input is a table, in any encoding.

#include "data/readers/formats.h"

#include "rows.h"

namespace shardtune::fuzz {
namespace {

void check_csv(std::string_view file) {
  check_rows(data::read_csv(input_of(file), {"text", "label"}), file);
}

}  // namespace
}  // namespace shardtune::fuzz

ST_FUZZ_TARGET(shardtune::fuzz::check_csv)
