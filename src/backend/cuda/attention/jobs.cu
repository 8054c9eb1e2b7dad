#include <algorithm>

#include "backend/cuda/attention/jobs.h"
#include "backend/cuda/attention/segment.cuh"

namespace shardtune::cuda::flash {
namespace {

constexpr int kThreads = 256;
constexpr int kHelpingBlocks = 64;
// Jobs are sorted into this many classes by their length. The last holds the empty ones.
constexpr int kClasses = kWarp;

struct Listing {
  AttentionArgs args;
  Owns owns;
  Band band;
  int rows_per_job;
  int slots;
  Job* jobs;
  float* bias;
  Matrix results[2];

  __device__ const int32_t* offsets() const {
    return owns == Owns::Queries ? args.query_offsets : args.key_offsets;
  }
  // Rounding down leaves every segment enough slots, with no need for a running sum.
  __device__ int first_slot(int segment) const {
    return offsets()[segment] / rows_per_job + segment;
  }

  __device__ Job job_in(int slot) const {
    int index = 0;
    for (int end = static_cast<int>(args.bounds.segments); end - index > 1;) {
      const int middle = (index + end) / 2;
      (first_slot(middle) <= slot ? index : end) = middle;
    }
    const Segment segment(args, index);
    const bool of_queries = owns == Owns::Queries;
    const int first = (slot - first_slot(index)) * rows_per_job;
    const int owned = min(rows_per_job, (of_queries ? segment.queries : segment.keys) - first);
    if (first < 0 || owned <= 0) return {};
    const int level = of_queries ? segment.position(first) : first - segment.position(0);
    const int start = max(0, level - band.behind);
    const int end = min(of_queries ? segment.keys : segment.queries, level + owned + band.ahead);
    return {offsets()[index] + first, owned,
            (of_queries ? segment.first_key : segment.first_query) + start, max(0, end - start),
            level - start};
  }

  __device__ int class_of(const Job& job) const {
    if (job.owned == 0) return kClasses - 1;
    const int64_t longest =
        min(owns == Owns::Queries ? args.bounds.longest_key : args.bounds.longest_query,
            int64_t{band.behind} + rows_per_job + band.ahead);
    const float share = fminf(1, static_cast<float>(job.streamed) / static_cast<float>(longest));
    return static_cast<int>((1 - share) * (kClasses - 2));
  }
};

// A counting sort. The order within a class varies, which changes no result.
__device__ void sort_jobs(const Listing& listing) {
  __shared__ int places[kClasses];
  if (threadIdx.x < kClasses) places[threadIdx.x] = 0;
  __syncthreads();
  for (int slot = threadIdx.x; slot < listing.slots; slot += kThreads)
    atomicAdd(&places[listing.class_of(listing.job_in(slot))], 1);
  __syncthreads();
  int earlier = 0;
  for (int other = 0; threadIdx.x < kClasses && other < threadIdx.x; ++other)
    earlier += places[other];
  __syncthreads();
  if (threadIdx.x < kClasses) places[threadIdx.x] = earlier;
  __syncthreads();
  for (int slot = threadIdx.x; slot < listing.slots; slot += kThreads) {
    const Job job = listing.job_in(slot);
    listing.jobs[atomicAdd(&places[listing.class_of(job)], 1)] = job;
  }
}

__device__ void turn_bias(const Listing& listing, int block) {
  const AttentionShape& shape = listing.args.shape;
  const int rows = 2 * static_cast<int>(shape.bias_reach) + 1;
  for (int index = block * kThreads + threadIdx.x; index < rows * shape.heads;
       index += kHelpingBlocks * kThreads) {
    const int row = listing.owns == Owns::Queries ? index % rows : rows - 1 - index % rows;
    listing.bias[index] = listing.args.bias[row * shape.heads + index / rows] / shape.scale;
  }
}

__global__ void list(const __grid_constant__ Listing listing) {
  await_previous_kernel();
  if (blockIdx.x == 0) return sort_jobs(listing);
  const int block = blockIdx.x - 1;
  if (listing.args.shape.bias_reach > 0) turn_bias(listing, block);
  for (const Matrix& result : listing.results)
    clear_rows_from(result, listing.offsets()[listing.args.bounds.segments], block, kHelpingBlocks);
}

}  // namespace

Band band_of(const AttentionShape& shape, Owns owns) {
  // Past any segment, and far from an overflow.
  constexpr int64_t kEndless = 1 << 29;
  const auto far =
      static_cast<int>(shape.window > 0 ? std::min(shape.window - 1, kEndless) : kEndless);
  const int later = shape.causal ? 0 : far;
  return owns == Owns::Queries ? Band{far, later} : Band{later, far};
}

int64_t list_jobs(Stream stream, const AttentionArgs& args, Owns owns, int rows_per_job,
                  std::array<Matrix, 2> results, const AttentionScratch& scratch) {
  const AttentionBounds& bounds = args.bounds;
  const int64_t slots = bounds.segments == 0 ? 0 : results[0].rows / rows_per_job + bounds.segments;
  ST_ASSERT(slots * kAttentionJobBytes <= scratch.jobs.bytes);
  launch(stream, list, {1 + kHelpingBlocks, kThreads},
         {args,
          owns,
          band_of(args.shape, owns),
          rows_per_job,
          static_cast<int>(slots),
          reinterpret_cast<Job*>(scratch.jobs.data),
          scratch.bias,
          {results[0], results[1]}});
  const int64_t longest = owns == Owns::Queries ? bounds.longest_query : bounds.longest_key;
  return std::min(slots, bounds.segments * ceil_div(longest, rows_per_job));
}

}  // namespace shardtune::cuda::flash
