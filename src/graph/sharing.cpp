#include "graph/sharing.h"

#include <algorithm>

namespace shardtune {

int64_t shared_length(std::span<const int32_t> before, std::span<const int32_t> next) {
  if (next.empty()) return 0;
  return std::ranges::mismatch(before, next.first(next.size() - 1)).in1 - before.begin();
}

void share_rows(TokenStream& tokens, const Sharing& sharing) {
  const std::vector<int32_t>& starts = tokens.offsets;
  const auto ids_of = [&](size_t s) {
    return std::span(tokens.ids).subspan(starts[s], starts[s + 1] - starts[s]);
  };
  const auto taken_by = [&](size_t s) {
    if (s == 0 ||
        sharing.is_long(tokens.full_lengths[s - 1]) != sharing.is_long(tokens.full_lengths[s]))
      return int64_t{0};
    const int64_t length = shared_length(ids_of(s - 1), ids_of(s));
    if (!sharing.has_dropout) return length;
    const auto keys = tokens.dropout_keys.begin();
    return std::equal(keys + starts[s], keys + starts[s] + length, keys + starts[s - 1]) ? length
                                                                                         : 0;
  };

  std::vector<int32_t>& rows = tokens.computed_rows;
  rows.resize(tokens.ids.size());
  int32_t count = 0;
  for (size_t s = 0; s + 1 < starts.size(); ++s) {
    const int64_t taken = taken_by(s);
    for (int32_t at = 0; at < starts[s + 1] - starts[s]; ++at)
      rows[starts[s] + at] = at < taken ? rows[starts[s - 1] + at] : count++;
  }
}

}  // namespace shardtune
