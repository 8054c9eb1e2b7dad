// The input is a text and then a tokenizer's files, each after a line such as "@@ tokenizer.json".

#include "text/tokenizer.h"

#include <numeric>

#include "target.h"
#include "text/unicode.h"

namespace shardtune {
namespace {

std::string_view take_until(std::string_view& input, std::string_view separator) {
  const std::string_view taken = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(taken.size() + separator.size(), input.size()));
  return taken;
}

void tokenize(std::string_view input) {
  const std::string sample = repair_utf8(take_until(input, "\n@@ "));
  std::vector<std::pair<std::string, std::string>> files;
  while (!input.empty()) {
    const std::string_view name = take_until(input, "\n");
    files.emplace_back(name, take_until(input, "\n@@ "));
  }
  const Tokenizer tokenizer = Tokenizer::from_files(files);
  const Encoding encoding = tokenizer.encode_with_offsets(sample);
  ST_ASSERT(encoding.ids == tokenizer.encode(sample, Specials::Without));
  ST_ASSERT(encoding.offsets.size() == encoding.ids.size());
  for (const int32_t id : tokenizer.encode(sample, Specials::With)) {
    ST_ASSERT(id >= 0 && id < tokenizer.size());
  }
  for (const auto& [begin, end] : encoding.offsets)
    ST_ASSERT(begin < end && end <= std::ssize(sample));
  std::vector<int32_t> any_ids(32);
  std::iota(any_ids.begin(), any_ids.end(), -1);
  for (const auto& ids : {encoding.ids, any_ids}) {
    ST_ASSERT(is_utf8(tokenizer.decode(ids, Specials::With)));
  }
}

}  // namespace
}  // namespace shardtune

ST_FUZZ_TARGET(shardtune::tokenize)
