#include "setup/moment_layout.h"

#include <algorithm>
#include <array>
#include <utility>

namespace shardtune {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kFloatBytes = sizeof(float);

UpdateRule rule_for(Optim optim, const ParameterLayout::Group& group) {
  if (optim == Optim::Sgd) return UpdateRule::Sgd;
  return is_8bit(optim) && !group.small ? UpdateRule::AdamW8Bit : UpdateRule::AdamW;
}

using MomentRun = MomentLayout::Run;
constexpr std::array kArrays = {&MomentRun::first, &MomentRun::second, &MomentRun::first_scales,
                                &MomentRun::second_scales};

// What that many parameters take of one of a run's arrays.
int64_t bytes_in(int64_t MomentRun::*array, UpdateRule rule, int64_t count) {
  const bool is_scales = array == &MomentRun::first_scales || array == &MomentRun::second_scales;
  if (rule == UpdateRule::AdamW8Bit) return is_scales ? count / kMomentBlock * kFloatBytes : count;
  return rule == UpdateRule::AdamW && !is_scales ? count * kFloatBytes : 0;
}

}  // namespace

struct MomentLayout::Piece {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  int64_t offset;
};

MomentLayout::MomentLayout(Optim optim, ParameterLayout parameters, MomentPart part)
    : parameters_(std::move(parameters)) {
  const auto add_run = [&](ParameterLayout::Group group, int64_t first, int64_t count,
                           bool is_split) {
    if (count == 0) return;
    group.offset += first;
    group.count = count;
    Run& run = runs_.emplace_back(Run{group, is_split, rule_for(optim, group)});
    for (const auto array : kArrays)
      run.*array =
          std::exchange(bytes_, bytes_ + round_up(bytes_in(array, run.rule, count), kAlignment));
  };
  for (const ParameterLayout::Group& group : parameters_.groups) {
    const int64_t each =
        part.ranks > 1 ? group.count / kMomentBlock / part.ranks * kMomentBlock : 0;
    add_run(group, part.rank * each, each, true);
    add_run(group, part.ranks * each, group.count - part.ranks * each, false);
  }
}

std::vector<MomentLayout::Stretch> MomentLayout::stretches_in(const MomentLayout& whole) const {
  std::vector<Stretch> stretches;
  for (const Run& run : runs_) {
    const Run& outer = *std::ranges::find_if(whole.runs_, [&](const Run& other) {
      return run.group.offset < other.group.offset + other.group.count;
    });
    for (const auto array : kArrays) {
      const int64_t before = bytes_in(array, run.rule, run.group.offset - outer.group.offset);
      if (const int64_t bytes = bytes_in(array, run.rule, run.group.count); bytes > 0)
        stretches.push_back({run.*array, outer.*array + before, bytes, run.is_split});
    }
  }
  return stretches;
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
