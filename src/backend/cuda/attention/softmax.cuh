#pragma once
// A softmax that runs along the keys, a tile of scores at a time.

#include "backend/cuda/attention/scores.cuh"

namespace shardtune::cuda::flash {

// Weights are kept relative to a peak, which is raised only once a score passes it by 2^8. That is
// rare after the first tile, so the sums seldom need scaling down.
template <int kRows>
class RunningSoftmax {
 public:
  // A sink is a score that every row starts with.
  __device__ explicit RunningSoftmax(const float* sink) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      peaks_[r] = sink ? *sink * kLog2E : -1e30F;
      totals_[r] = sink && lane_pair() == 0 ? 1 : 0;
    }
  }

  template <typename T, int kStep, int kCols>
  __device__ Weights<kRows, kStep> weigh(const ScoreRule& rule, Sums<kRows, kStep>& scores,
                                         Sums<kRows, kCols>& sums) {
    float most[kLaneRows];
    bool is_passed = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      most[r] = scores(r, 0);
#pragma unroll
      for (int c = 1; c < scores.kLaneCols; ++c) most[r] = fmaxf(most[r], scores(r, c));
      is_passed |= most[r] * rule.to_log2 > peaks_[r] + kSlack;
    }
    if (__any_sync(kAllLanes, is_passed)) {
      float fades[kLaneRows];
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        const float peak = fmaxf(peaks_[r], reduce_lanes(most[r], 4, Max{}) * rule.to_log2);
        fades[r] = power_of_two(peaks_[r] - peak);
        totals_[r] *= fades[r];
        peaks_[r] = peak;
      }
      sums.for_each([&](float& sum, int r, int) { sum *= fades[r]; });
    }
    return scores.template map<T>([&](float score, int r, int) {
      const float weight = rule.probability(score, peaks_[r]);
      totals_[r] += weight;
      return weight;
    });
  }

  // Ends a row: returns what its sums are to be multiplied by, and its log sum.
  __device__ float2 finish(int r) const {
    const float total = reduce_lanes(totals_[r], 4);
    if (total == 0) return {0, 0};
    return {__fdividef(1, total), (peaks_[r] + __log2f(total)) * (1 / kLog2E)};
  }

 private:
  static constexpr int kLaneRows = kRows / 8;
  static constexpr float kSlack = 8;
  float peaks_[kLaneRows];   // binary logarithms, the same in the four lanes of a row
  float totals_[kLaneRows];  // of this lane's weights
};

}  // namespace shardtune::cuda::flash
