#pragma once
// Cuts a ragged batch into the jobs that the blocks of our attention kernels take. A job owns a few
// rows of one side, queries or keys, and streams past them the rows of the other side that they
// meet. The kernels know nothing of segments.

#include <array>

#include "backend/cuda/launchers.h"

namespace shardtune::cuda::flash {

enum class Owns : uint8_t { Queries, Keys };

// How far a streamed row may stand from an owned one, and still meet it.
struct Band {
  int behind;
  int ahead;
};
Band band_of(const AttentionShape& shape, Owns owns);

struct alignas(kAttentionJobBytes) Job {
  int first_owned;  // rows of the whole batch
  int owned;        // 0 if there is nothing to do
  int first_streamed;
  int streamed;
  int level;  // the streamed row, counted from the first, at the first owned row's position
};
static_assert(sizeof(Job) == kAttentionJobBytes);

// Writes scratch.jobs, the longest first, so that a causal or ragged pass does not end on one long
// job. Also clears the rows of `results` past the last segment, and fills scratch.bias as ScoreRule
// wants it. Returns a bound on the number of jobs.
int64_t list_jobs(Stream stream, const AttentionArgs& args, Owns owns, int rows_per_job,
                  std::array<Matrix, 2> results, const AttentionScratch& scratch);

}  // namespace shardtune::cuda::flash
