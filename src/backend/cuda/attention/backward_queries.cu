// The first backward pass (see pass.cuh). With p the probabilities:
//   ds = p * (d_out v^T - mean),  mean = d_out . out,  dq = scale * ds k
// It leaves each query's log sum and mean in scratch.row_terms, for the second.

#include "backend/cuda/attention/pass.cuh"

namespace shardtune::cuda {
namespace flash {

struct QueriesTilings {
  // clang-format off
  static constexpr Tiling kTilings[] = {
  //  dim room warps rows step blocks
    {  64,  99,   4,   32,  64,    2},
    { 128,  99,   4,   32,  32,    2},
    { 256, 227,   8,   16,  64,    1},
    { 256, 163,   8,   16,  32,    1},
    { 256,  99,   4,   16,  32,    1},
    { 512, 227,   4,   16,  48,    1},
    { 512, 163,   4,   16,  16,    1},
    { 512,  99,   2,   16,  16,    1},
    {  64,  64,   4,   16,  64,    2},
    { 128,  64,   4,   16,  32,    1},
    { 256,  64,   2,   16,  16,    1},
  };
  // clang-format on
};

template <typename T>
__device__ float dot8(uint4 a, uint4 b) {
  const Floats8 x = unpack8(Packed8<T>{{a.x, a.y, a.z, a.w}});
  const Floats8 y = unpack8(Packed8<T>{{b.x, b.y, b.z, b.w}});
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) sum += x.at[i] * y.at[i];
  return sum;
}

template <typename T, Tiling kTiling>
struct BackwardQueries {
  static constexpr Tiling kTiles = kTiling;
  static constexpr Owns kOwns = Owns::Queries;
  static constexpr int kDim = kTiling.dim;
  static constexpr int kRows = kTiling.warp_rows;
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kStep = kTiling.step;
  static constexpr int kThreads = kTiling.threads();
  static constexpr int kOwnedRows = kTiling.warps * kRows;

  struct Shared {
    TileBytes<kOwnedRows, kDim> q, d_out;
    TileBytes<kStep, kDim> k, v;
  };

  // The terms of this lane's rows. A block starts by waiting for these loads, so all are sent
  // before `await_d_out` is called, and before any is used.
  __device__ static void find_terms(const Problem& problem, const Task& task, Shared& shared,
                                    auto await_d_out, RowTerms (&terms)[kLaneRows]) {
    constexpr int kLaneVectors = kDim / kVector / 4;
    const AttentionArgs& args = problem.args;
    const int first_row = task.warp * kRows + lane_group();
    const int64_t first_query = task.job.first_owned + first_row;
    const Rows<T> out = task.owned<T>(args.out, task.head).from(first_row, lane_pair() * kVector);
    uint4 outs[kLaneRows][kLaneVectors];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float* log_sum = args.log_sums + (first_query + 8 * r) * args.shape.heads + task.head;
      terms[r].log2_sum = 8 * r < out.count ? *log_sum * kLog2E : 0;
#pragma unroll
      for (int i = 0; i < kLaneVectors; ++i)
        outs[r][i] = load_or_zeros(out.at(8 * r, 4 * kVector * i), out.has(8 * r, 4 * kVector * i));
    }
    await_d_out();

    const Place<kDim> d_out = Place(shared.d_out).moved(first_row, lane_pair());
    RowTerms* kept = problem.scratch.row_terms + task.head * args.q.rows + first_query;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kLaneVectors; ++i)
        sum += dot8<T>(outs[r][i], *d_out.moved(8 * r, 4 * i).template words<uint4>());
      terms[r].mean = reduce_lanes(sum, 4);
      if (8 * r < out.count && lane_pair() == 0 && task.first_col == 0) kept[8 * r] = terms[r];
    }
  }

  __device__ static void run(const Problem& problem, const Task& task, Shared& shared) {
    const AttentionArgs& args = problem.args;
    const ScoreRule& rule = problem.rule;
    const int kv_head = task.head / problem.group;
    const Rows<T> k = task.streamed<T>(args.k, kv_head);
    const Rows<T> v = task.streamed<T>(args.v, kv_head);
    Fetch<kOwnedRows, kDim, kThreads> fetch_q, fetch_d_out;
    Fetch<kStep, kDim, kThreads> fetch_k, fetch_v;
    fetch_q.start(task.owned<T>(args.q, task.head), shared.q);
    fetch_d_out.start(task.owned<T>(problem.grads.d_out, task.head), shared.d_out);
    fetch_v.start(v, shared.v);
    const auto await_owned = [&] {
      fetch_q.finish(shared.q);
      fetch_d_out.finish(shared.d_out);
      __syncthreads();
    };
    RowTerms terms[kLaneRows];
    find_terms(problem, task, shared, await_owned, terms);

    const int first_row = task.warp * kRows;
    Sums<kRows, kTiling.slice()> dq{};
    const Place<kDim> q = Place(shared.q).moved(first_row, 0);
    const Place<kDim> d_out = Place(shared.d_out).moved(first_row, 0);
    int first = 0;
    do {
      const Meeting<kRows, kStep> meeting(rule, task.job, first_row, first);
      Sums<kRows, kStep> scores, dp;
      fetch_v.finish(shared.v);
      __syncthreads();
      fetch_k.start(k.from(first), shared.k);
      if (meeting.sees_any()) multiply_rows<T>(dp, d_out, Place(shared.v));
      fetch_k.finish(shared.k);
      __syncthreads();
      first += kStep;
      if (first < k.count) fetch_v.start(v.from(first), shared.v);
      if (!meeting.sees_any()) continue;

      multiply_rows<T>(scores, q, Place(shared.k));
      dp.for_each([&](float& x, int r, int) { x -= terms[r].mean; });
      meeting.adjust(scores, task.head);
      if (rule.cap != 0)
        dp.for_each([&](float& x, int r, int c) { x *= rule.cap_slope(scores(r, c)); });
      const auto ds = scores.template map<T>([&](float score, int r, int c) {
        return rule.probability(score, terms[r].log2_sum) * dp(r, c);
      });
      add_weighted_rows<T>(dq, ds, Place(shared.k).moved(0, task.first_col / kVector));
    } while (first < k.count);

    store_rows(
        dq, [&](int) { return args.shape.scale; }, q,
        task.owned<T>(problem.grads.dq, task.head).from(first_row, task.first_col));
  }
};

}  // namespace flash

void flash_backward_queries(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                            const AttentionScratch& scratch) {
  flash::launch_pass<flash::BackwardQueries, flash::QueriesTilings>(stream, {args, grads, scratch},
                                                                    {grads.dq});
}

}  // namespace shardtune::cuda
