#pragma once
// All that tells one kind of attention from another: what happens to a tile of scores between its
// two products. Scores stay in the units of q . k, so that the scale costs no instruction.

#include "backend/cuda/attention/jobs.h"
#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda::flash {

inline constexpr float kLog2E = 1.44269504F;

__device__ inline float power_of_two(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

struct ScoreRule {
  Band band;
  float to_log2;  // turns a score into the binary logarithm of its weight
  float cap;      // 0 for none
  float inverse_cap;
  int reach;          // 0 for no bias
  const float* bias;  // [heads, 2 * reach + 1], by how far the streamed row is ahead

  __device__ float probability(float score, float log2_sum) const {
    return power_of_two(score * to_log2 - log2_sum);
  }
  // The hardware's tanh has 11 bits, and its error would grow with the cap.
  __device__ float capped(float score) const {
    return cap - __fdividef(2 * cap, 1 + power_of_two(score * (2 * kLog2E * inverse_cap)));
  }
  // The derivative of the cap, from its result. It is 0 for a hidden score.
  __device__ float cap_slope(float score) const {
    const float share = score * inverse_cap;
    return fmaxf(0, 1 - share * share);
  }
};

inline ScoreRule rule_of(const AttentionShape& shape, Owns owns, const float* bias) {
  const float cap = shape.soft_cap / shape.scale;
  return {band_of(shape, owns),
          shape.scale * kLog2E,
          cap,
          cap == 0 ? 0 : 1 / cap,
          static_cast<int>(shape.bias_reach),
          bias};
}

// Where a warp's kRows owned rows meet kStep streamed ones.
template <int kRows, int kStep>
class Meeting {
 public:
  using Scores = Sums<kRows, kStep>;

  __device__ Meeting(const ScoreRule& rule, const Job& job, int first_owned, int first_streamed)
      : rule_(rule),
        ahead_(first_streamed - first_owned - job.level),
        streamed_(first_owned < job.owned ? job.streamed - first_streamed : 0) {}

  __device__ bool sees_any() const {
    return streamed_ > 0 && ahead_ + (kStep - 1) >= -rule_.band.behind &&
           ahead_ - (kRows - 1) <= rule_.band.ahead;
  }

  // Caps the scores, adds the bias, and sets the hidden ones to minus infinity.
  __device__ void adjust(Scores& scores, int head) const {
    const int ahead = ahead_ + 2 * lane_pair() - lane_group();
    if (rule_.cap != 0)
      scores.for_each([&](float& score, int, int) { score = rule_.capped(score); });
    if (rule_.reach != 0) {
      const float* bias = rule_.bias + head * (2 * rule_.reach + 1) + rule_.reach;
      // Elements on one diagonal share a load.
      scores.for_each([&](float& score, int r, int c) {
        const int distance = ahead + (Scores::col_of(c) - Scores::row_of(r));
        score += __ldg(bias + max(-rule_.reach, min(rule_.reach, distance)));
      });
    }
    if (sees_all()) return;
    scores.for_each([&](float& score, int r, int c) {
      const int level = Scores::row_of(r) - ahead;
      const int first = level - rule_.band.behind;
      const int last = min(level + rule_.band.ahead, streamed_ - 1 - 2 * lane_pair());
      if (Scores::col_of(c) < first || Scores::col_of(c) > last) score = -INFINITY;
    });
  }

 private:
  __device__ bool sees_all() const {
    return streamed_ >= kStep && ahead_ - (kRows - 1) >= -rule_.band.behind &&
           ahead_ + (kStep - 1) <= rule_.band.ahead;
  }

  const ScoreRule& rule_;
  int ahead_;  // of the first streamed row, from the first owned one
  int streamed_;
};

}  // namespace shardtune::cuda::flash
