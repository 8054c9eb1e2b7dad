#include "graph/weights.h"

#include "backend/kernel_args.h"

namespace shardtune {
namespace {

constexpr int64_t kSmallTensorElements = 4096;

bool belongs_to(const Weight& weight, const ParameterLayout::Group& group) {
  const bool decays = weight.role != WeightRole::Bias && weight.role != WeightRole::Gain;
  const bool small = weight.elements() < kSmallTensorElements;
  return weight.trainable && decays == group.decays && small == group.small;
}

}  // namespace

ParameterLayout lay_out_parameters(const std::vector<Weight>& weights) {
  ParameterLayout layout;
  for (const bool decays : {true, false}) {
    for (const bool small : {false, true}) {
      ParameterLayout::Group group{.offset = layout.count, .decays = decays, .small = small};
      for (WeightId id = 0; id < std::ssize(weights); ++id) {
        if (!belongs_to(weights[id], group)) continue;
        layout.slots.push_back({id, layout.count});
        layout.count +=
            round_up(packed_bytes(weights[id].layout) / size_of(DType::F32), kMomentBlock);
      }
      group.count = layout.count - group.offset;
      if (group.count > 0) layout.groups.push_back(group);
    }
  }
  return layout;
}

}  // namespace shardtune
