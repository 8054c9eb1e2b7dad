// The input is a FASTA file, in any encoding.

#include "data/readers/formats.h"

#include "rows.h"

namespace shardtune::fuzz {
namespace {

void check_fasta(std::string_view file) { check_rows(data::read_fasta(input_of(file)), file); }

}  // namespace
}  // namespace shardtune::fuzz

ST_FUZZ_TARGET(shardtune::fuzz::check_fasta)
