#include "setup/moment_layout.h"

#include <algorithm>
#include <utility>

namespace shardtune {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kFloatBytes = sizeof(float);

UpdateRule rule_for(Optim optim, const ParameterLayout::Group& group) {
  if (optim == Optim::Sgd) return UpdateRule::Sgd;
  return is_8bit(optim) && !group.small ? UpdateRule::AdamW8Bit : UpdateRule::AdamW;
}

}  // namespace

struct MomentLayout::Piece {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  int64_t offset;
};

MomentLayout::MomentLayout(Optim optim, ParameterLayout parameters)
    : parameters_(std::move(parameters)) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(bytes_, bytes_ + round_up(bytes, kAlignment));
  };
  for (const ParameterLayout::Group& group : parameters_.groups) {
    if (group.count == 0) continue;
    Run& run = runs_.emplace_back(Run{.group = group, .rule = rule_for(optim, group)});
    if (run.rule == UpdateRule::Sgd) continue;
    const bool coded = run.rule == UpdateRule::AdamW8Bit;
    run.first = take(group.count * (coded ? 1 : kFloatBytes));
    run.second = take(group.count * (coded ? 1 : kFloatBytes));
    run.first_scales = take(coded ? group.count / kMomentBlock * kFloatBytes : 0);
    run.second_scales = take(coded ? group.count / kMomentBlock * kFloatBytes : 0);
  }
}

std::vector<MomentLayout::Piece> MomentLayout::pieces(const std::vector<Weight>& weights) const {
  std::vector<Piece> all;
  for (const Run& run : runs_) {
    for (const ParameterLayout::Slot& slot : parameters_.slots) {
      const int64_t at = slot.offset - run.group.offset;
      if (at < 0 || at >= run.group.count) continue;
      const Weight& weight = weights[slot.weight];
      if (run.rule == UpdateRule::AdamW) {
        std::vector<int64_t> shape = weight.shape;
        if (weight.transposed) std::ranges::reverse(shape);
        all.push_back({"exp_avg/" + weight.name, DType::F32, shape, run.first + at * kFloatBytes});
        all.push_back(
            {"exp_avg_sq/" + weight.name, DType::F32, shape, run.second + at * kFloatBytes});
      } else if (run.rule == UpdateRule::AdamW8Bit) {
        const int64_t blocks = ceil_div(weight.elements(), kMomentBlock);
        const int64_t scale_at = at / kMomentBlock * kFloatBytes;
        all.push_back(
            {"exp_avg_codes/" + weight.name, DType::U8, {blocks, kMomentBlock}, run.first + at});
        all.push_back({"exp_avg_sq_codes/" + weight.name,
                       DType::U8,
                       {blocks, kMomentBlock},
                       run.second + at});
        all.push_back(
            {"exp_avg_scales/" + weight.name, DType::F32, {blocks}, run.first_scales + scale_at});
        all.push_back({"exp_avg_sq_scales/" + weight.name,
                       DType::F32,
                       {blocks},
                       run.second_scales + scale_at});
      }
    }
  }
  return all;
}

std::vector<NamedTensor> MomentLayout::tensors_of(const std::vector<Weight>& weights,
                                                  const std::byte* state) const {
  std::vector<NamedTensor> tensors;
  for (const Piece& piece : pieces(weights)) {
    tensors.push_back(NamedTensor::of(piece.name, piece.dtype, piece.shape, state + piece.offset));
  }
  return tensors;
}

bool MomentLayout::fill(const std::vector<Weight>& weights, std::span<const NamedTensor> tensors,
                        std::byte* state) const {
  std::vector<std::pair<const NamedTensor*, int64_t>> copies;
  for (const Piece& piece : pieces(weights)) {
    const NamedTensor* tensor = find_tensor(tensors, piece.name);
    if (tensor == nullptr || tensor->dtype != piece.dtype || tensor->shape != piece.shape)
      return false;
    copies.emplace_back(tensor, piece.offset);
  }
  for (const auto& [tensor, offset] : copies) std::ranges::copy(tensor->bytes, state + offset);
  return true;
}

}  // namespace shardtune
