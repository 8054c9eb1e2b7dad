#include "ops/head_split.h"

#include <algorithm>

#include "core/math.h"

namespace shardtune::ops {
namespace {

// A run of `each` among `count`, and how much of its end no earlier run has.
struct Run {
  int64_t first;
  int64_t fresh;

  Run(int64_t index, int64_t each, int64_t count)
      : first(std::min(index * each, count - each)),
        fresh(std::clamp<int64_t>(count - index * each, 0, each)) {}
};

}  // namespace

const float* HeadSplit::own_floats(const Context& context, WeightId id) const {
  const float* all = context.floats(id);
  return all == nullptr || shares.empty() ? all : all + shares[context.team().member()].first_head;
}

HeadSplit split_heads(int64_t heads, int64_t key_heads, int members) {
  const int64_t group = heads / key_heads;
  // A member takes whole groups, or else several members take each group.
  const int64_t takers = std::max<int64_t>(1, members / key_heads);
  const int64_t of_a_group = ceil_div(group, takers);
  HeadSplit split{.key_heads = ceil_div(key_heads, members)};
  split.heads = split.key_heads * of_a_group;
  for (int member = 0; member < members; ++member) {
    const Run groups(member / takers, split.key_heads, key_heads);
    const Run within(member % takers, of_a_group, group);
    const int64_t first = groups.first * group + within.first;
    const int64_t owned = groups.fresh * within.fresh;
    split.shares.push_back({first, groups.first, first + split.heads - owned, owned});
  }
  return split;
}

}  // namespace shardtune::ops
