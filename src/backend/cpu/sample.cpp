// Drawing tokens, with the filters applied to sorted scores.

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

constexpr int64_t kWorkPerToken = 32;

// The least score that the filters keep. Reorders the scores.
float least_kept(const Filters& filters, std::span<float> scores) {
  const float peak = std::ranges::max(scores);
  float least = filters.min_p > 0 ? peak + std::log(filters.min_p) : -INFINITY;
  if (filters.top_k == 0 && filters.top_p >= 1) return least;

  std::ranges::sort(scores, std::greater());
  if (filters.top_k > 0 && filters.top_k < std::ssize(scores)) {
    const float last = scores[filters.top_k - 1];
    scores = {scores.begin(), std::ranges::upper_bound(scores, last, std::greater())};
  }
  size_t kept = scores.size();
  if (filters.top_p < 1) {
    const auto add_weight = [peak](double sum, float score) {
      return sum + std::exp(score - peak);
    };
    const double wanted =
        filters.top_p * std::accumulate(scores.begin(), scores.end(), 0.0, add_weight);
    double sum = add_weight(0, scores[0]);
    for (kept = 1; kept < scores.size() && sum < wanted; ++kept)
      sum = add_weight(sum, scores[kept]);
  }
  return std::max(least, scores[kept - 1]);
}

class Draw {
 public:
  Draw(const SampleArgs& args, int64_t row)
      : args_(args),
        row_(row),
        logits_(view(args.logits)[row], args.logits.cols),
        scores_(reinterpret_cast<float*>(args.workspace.data) + (row * args.logits.cols),
                args.logits.cols) {}

  bool is_possible() const {
    return std::ranges::all_of(logits_, [](float logit) { return logit < INFINITY; }) &&
           std::ranges::max(logits_) > -INFINITY;
  }

  int32_t token() const {
    const Filters& filters = args_.filters;
    if (filters.temperature == 0) {
      fill_scores(1);
    } else {
      fill_scores(filters.temperature);
      const float least = least_kept(filters, scores_);
      fill_scores(filters.temperature);
      const uint64_t key = args_.key_of(row_);
      for (int64_t token = 0; float& score : scores_) {
        score = score < least ? -INFINITY : score + gumbel_noise(key, token);
        ++token;
      }
    }
    return static_cast<int32_t>(std::ranges::max_element(scores_) - scores_.begin());
  }

  float log_prob(int32_t token) const {
    std::ranges::transform(logits_, scores_.begin(), [&](float logit) {
      return args_.capped(logit) / args_.log_prob_temperature;
    });
    const float peak = std::ranges::max(scores_);
    return scores_[token] - peak - std::log(sum_exp(scores_.data(), peak, std::ssize(scores_)));
  }

 private:
  void fill_scores(float temperature) const {
    std::ranges::transform(logits_, scores_.begin(),
                           [&](float logit) { return args_.capped(logit) / temperature; });
    const Matrix seen = args_.seen.row_range(row_, 1);
    for (const int32_t token : std::span(seen.as<int32_t>(), seen ? seen.cols : 0)) {
      if (token >= 0)
        scores_[token] = args_.filters.penalized(args_.capped(logits_[token])) / temperature;
    }
  }

  const SampleArgs& args_;
  int64_t row_;
  std::span<const float> logits_;
  std::span<float> scores_;
};

}  // namespace

void CpuKernels::sample(const SampleArgs& args) {
  ST_ASSERT(args.workspace.bytes >= sample_workspace_bytes(args.logits.rows, args.logits.cols));
  parallel_for(args.logits.rows, args.logits.cols * kWorkPerToken, [&](int64_t row) {
    const Draw draw(args, row);
    const int32_t token = draw.is_possible() ? draw.token() : kNoPrediction;
    args.tokens[row] = token;
    args.log_probs[row] = token == kNoPrediction ? NAN : draw.log_prob(token);
  });
}

}  // namespace shardtune::cpu
