// Draws tokens, a block for each row, without sorting. The filters keep every score from some
// level up, so the draw among all tokens stands unless it is below that level. Then everything as
// low as it is dropped too, and the rest draw again with the same noise.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 1024;

// Integers in the order of the floats, and back.
__device__ uint32_t rank_of(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);  // Minus zero becomes zero.
  return bits >> 31 ? ~bits : bits | 1U << 31;
}
__device__ float with_rank(uint32_t rank) {
  return __uint_as_float(rank >> 31 ? rank & ~(1U << 31) : ~rank);
}

class Draw {
 public:
  __device__ explicit Draw(const SampleArgs& args)
      : args_(args),
        count_(static_cast<int>(args.logits.cols)),
        scores_(reinterpret_cast<float*>(args.workspace.data) + blockIdx.x * args.logits.cols) {}

  __device__ float logit(int token) const {
    return args_.capped(load_at(args_.logits, blockIdx.x, token));
  }

  // Of the logits. It is not finite if no token can be drawn.
  __device__ float read_log_sum(float temperature) const {
    const float peak = fold(-INFINITY, Max{}, [&](int token) {
      const float x = scores_[token] = logit(token);
      return isnan(x) ? INFINITY : x;
    });
    const float rate = 1 / temperature;
    return peak * rate + logf(sum([&](float x) { return __expf((x - peak) * rate); }));
  }

  __device__ int token() const {
    const Filters& filters = args_.filters;
    for (int64_t i = threadIdx.x; i < args_.seen.cols; i += kThreads) {
      const int32_t token = *element<int32_t>(args_.seen, blockIdx.x, i);
      if (token >= 0) scores_[token] = filters.penalized(logit(token));
    }
    __syncthreads();
    if (filters.temperature == 0) return first_largest([&](int token) { return scores_[token]; });

    const float peak =
        fold(-INFINITY, Max{}, [&](int token) { return scores_[token] /= filters.temperature; });
    float least = filters.top_k > 0 && filters.top_k < count_ ? level_of_top_k() : -INFINITY;
    const auto weight_from = [&](float level) {
      return sum([&](float score) { return score >= level ? __expf(score - peak) : 0; });
    };
    const float wanted = filters.top_p < 1 ? filters.top_p * weight_from(least) : 0;
    if (filters.min_p > 0) least = fmaxf(least, peak + logf(filters.min_p));
    const uint64_t key = args_.key_of(blockIdx.x);
    while (true) {
      const int drawn = first_largest([&](int token) {
        return scores_[token] < least ? -INFINITY : scores_[token] + gumbel_noise(key, token);
      });
      if (filters.top_p >= 1 || scores_[drawn] == peak) return drawn;
      least = nextafterf(scores_[drawn], INFINITY);
      if (weight_from(least) < wanted) return drawn;
    }
  }

 private:
  template <typename T, typename Combine, typename Term>
  __device__ T fold(T result, Combine combine, Term term) const {
#pragma unroll 4
    for (int token = threadIdx.x; token < count_; token += kThreads)
      result = combine(result, term(token));
    return reduce_row(result, combine);
  }

  template <typename Term>
  __device__ float sum(Term term) const {
    return fold(0.0F, Sum{}, [&](int token) { return term(scores_[token]); });
  }

  template <typename Value>
  __device__ int first_largest(Value value) const {
    using Entry = unsigned long long;
    const Entry best = fold(
        Entry{0}, [](Entry a, Entry b) { return max(a, b); },
        [&](int token) {
          return Entry{rank_of(value(token))} << 32 | ~static_cast<uint32_t>(token);
        });
    return static_cast<int>(~static_cast<uint32_t>(best));
  }

  // The highest level that top_k scores reach, found a bit at a time.
  __device__ float level_of_top_k() const {
    const auto wanted = static_cast<float>(args_.filters.top_k);
    uint32_t rank = 0;
    for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
      const float reaching =
          sum([&](float score) { return rank_of(score) >= (rank | bit) ? 1.0F : 0; });
      if (reaching >= wanted) rank |= bit;
      if (reaching == wanted) break;
    }
    return with_rank(max(rank, rank_of(-INFINITY)));
  }

  const SampleArgs& args_;
  int count_;
  float* scores_;
};

__global__ __launch_bounds__(kThreads) void draw_tokens(const __grid_constant__ SampleArgs args) {
  await_previous_kernel();
  const Draw draw(args);
  const float log_sum = draw.read_log_sum(args.log_prob_temperature);
  const int token = isfinite(log_sum) ? draw.token() : kNoPrediction;
  if (threadIdx.x > 0) return;
  args.tokens[blockIdx.x] = token;
  args.log_probs[blockIdx.x] =
      token == kNoPrediction ? NAN : draw.logit(token) / args.log_prob_temperature - log_sum;
}

}  // namespace

void sample(Stream stream, const SampleArgs& args) {
  ST_ASSERT(args.workspace.bytes >= sample_workspace_bytes(args.logits.rows, args.logits.cols));
  launch(stream, draw_tokens, {blocks_for(args.logits.rows, 1), kThreads}, args);
}

}  // namespace shardtune::cuda
