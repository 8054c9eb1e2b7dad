// Clipping and the optimizers.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/update_rules.h"
#include "core/error.h"
#include "quant/quantize.h"

namespace shardtune::cpu {
namespace {

ST_VECTORIZED double sum_squares(const float* x, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(x[i]) * x[i];
  return sum;
}

// The pieces depend on the count alone, so ranks agree even if their thread counts differ.
double norm_of(const float* x, int64_t count) {
  constexpr int64_t kPieces = 256;
  const int64_t piece = std::max<int64_t>(ceil_div(count, kPieces), 1);
  std::array<double, kPieces> sums{};
  parallel_pieces(count, piece, 1, [&](int64_t first, int64_t length) {
    sums[first / piece] = sum_squares(x + first, length);
  });
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

ST_VECTORIZED void adam_block(AdamStep step, const float* grads, float* first, float* second,
                              float* params) {
#pragma omp simd
  for (int64_t i = 0; i < kMomentBlock; ++i) step.apply(grads[i], first[i], second[i], params[i]);
}

// A block of 8-bit moments, opened up as floats.
class CodedMoments {
 public:
  CodedMoments(void* codes, float* scales, int64_t block, const std::array<float, 256>& map)
      : codes_(static_cast<uint8_t*>(codes) + (block * kMomentBlock)),
        scale_(scales + block),
        map_(map.data()) {
    for (int64_t i = 0; i < kMomentBlock; ++i) values_[i] = map_[codes_[i]] * *scale_;
  }

  float* values() { return values_.data(); }

  void store() {
    float scale = 0;
    for (const float value : values_) scale = std::max(scale, std::abs(value));
    *scale_ = scale;
    for (int64_t i = 0; i < kMomentBlock; ++i) {
      codes_[i] = static_cast<uint8_t>(nearest_in_map(map_, scale > 0 ? values_[i] / scale : 0));
    }
  }

 private:
  uint8_t* codes_;
  float* scale_;
  const float* map_;
  std::array<float, kMomentBlock> values_;
};

void update_block(const UpdateArgs& args, const AdamStep& step, int64_t block) {
  const int64_t start = block * kMomentBlock;
  const float* grads = args.grads + start;
  float* params = args.params + start;
  switch (args.rule) {
    case UpdateRule::Sgd:
      for (int64_t i = 0; i < kMomentBlock; ++i) {
        params[i] -= args.state->learning_rate *
                     ((grads[i] * args.state->grad_factor) + (args.weight_decay * params[i]));
      }
      break;
    case UpdateRule::AdamW:
      adam_block(step, grads, static_cast<float*>(args.first_moments) + start,
                 static_cast<float*>(args.second_moments) + start, params);
      break;
    case UpdateRule::AdamW8Bit: {
      CodedMoments first(args.first_moments, args.first_scales, block, signed_dynamic_map());
      CodedMoments second(args.second_moments, args.second_scales, block, unsigned_dynamic_map());
      adam_block(step, grads, first.values(), second.values(), params);
      first.store();
      second.store();
      break;
    }
  }
}

}  // namespace

void CpuKernels::prepare_update(const PrepareUpdateArgs& args) {
  decide_update(args, norm_of(args.grads, args.count));
}

void CpuKernels::update(const UpdateArgs& args) {
  ST_ASSERT(args.count % kMomentBlock == 0);
  const AdamStep step = adam_step(args);
  parallel_for(args.count / kMomentBlock, 4 * kMomentBlock, [&](int64_t block) {
    if (args.state->skipped == 0) update_block(args, step, block);
    std::fill_n(args.grads + (block * kMomentBlock), kMomentBlock, 0.0F);
  });
}

}  // namespace shardtune::cpu
