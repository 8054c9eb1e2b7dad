// out = softmax(scores) * v, with a softmax that runs along the keys. See pass.cuh.
// Keys and values each have one tile, and each is fetched while the other is in use.

#include "backend/cuda/attention/pass.cuh"
#include "backend/cuda/attention/softmax.cuh"

namespace shardtune::cuda {
namespace flash {

struct ForwardTilings {
  // clang-format off
  static constexpr Tiling kTilings[] = {
  //  dim room warps rows step blocks
    {  64,  99,   4,   32,  64,    2},
    { 128,  99,   4,   32,  64,    2},
    { 256, 163,   8,   16,  64,    1},
    { 256,  99,   8,   16,  32,    1},
    { 512, 227,   8,   16,  32,    1},
    { 512,  99,   4,   16,  16,    1},
    {  64,  64,   4,   32,  64,    2},
    { 128,  64,   4,   16,  32,    2},
    { 256,  64,   4,   16,  32,    1},
  };
  // clang-format on
};

template <typename T, Tiling kTiling>
struct Forward {
  static constexpr Tiling kTiles = kTiling;
  static constexpr Owns kOwns = Owns::Queries;
  static constexpr int kDim = kTiling.dim;
  static constexpr int kSlice = kTiling.slice();
  static constexpr int kRows = kTiling.warp_rows;
  static constexpr int kStep = kTiling.step;
  static constexpr int kThreads = kTiling.threads();
  static constexpr int kOwnedRows = kTiling.warps * kRows;

  struct Shared {
    TileBytes<kOwnedRows, kDim> q;
    TileBytes<kStep, kDim> k;
    TileBytes<kStep, kSlice> v;
  };

  __device__ static void run(const Problem& problem, const Task& task, Shared& shared) {
    const AttentionArgs& args = problem.args;
    const int kv_head = task.head / problem.group;
    const Rows<T> k = task.streamed<T>(args.k, kv_head);
    const Rows<T> v = task.streamed<T>(args.v, kv_head).from(0, task.first_col);
    Fetch<kOwnedRows, kDim, kThreads> fetch_q;
    Fetch<kStep, kDim, kThreads> fetch_k;
    Fetch<kStep, kSlice, kThreads> fetch_v;
    fetch_q.start(task.owned<T>(args.q, task.head), shared.q);
    fetch_k.start(k, shared.k);
    fetch_q.finish(shared.q);

    const int first_row = task.warp * kRows;
    const Place<kDim> q = Place(shared.q).moved(first_row, 0);
    RunningSoftmax<kRows> softmax(args.sinks ? args.sinks + task.head : nullptr);
    Sums<kRows, kSlice> out{};
    int first = 0;
    do {
      const Meeting<kRows, kStep> meeting(problem.rule, task.job, first_row, first);
      Sums<kRows, kStep> scores;
      fetch_k.finish(shared.k);
      __syncthreads();
      fetch_v.start(v.from(first), shared.v);
      if (meeting.sees_any()) multiply_rows<T>(scores, q, Place(shared.k));
      fetch_v.finish(shared.v);
      __syncthreads();
      first += kStep;
      if (first < k.count) fetch_k.start(k.from(first), shared.k);
      if (!meeting.sees_any()) continue;
      meeting.adjust(scores, task.head);
      add_weighted_rows<T>(out, softmax.template weigh<T>(problem.rule, scores, out),
                           Place(shared.v));
    } while (first < k.count);

    const auto finish_row = [&](int r) {
      const auto [factor, log_sum] = softmax.finish(r);
      const int row = first_row + out.row_of(r) + lane_group();
      if (args.log_sums && row < task.job.owned && lane_pair() == 0 && task.first_col == 0)
        args.log_sums[(task.job.first_owned + row) * args.shape.heads + task.head] = log_sum;
      return factor;
    };
    store_rows(out, finish_row, q,
               task.owned<T>(args.out, task.head).from(first_row, task.first_col));
  }
};

}  // namespace flash

void flash_forward(Stream stream, const AttentionArgs& args, const AttentionScratch& scratch) {
  flash::launch_pass<flash::Forward, flash::ForwardTilings>(stream, {args, {}, scratch},
                                                            {args.out});
}

}  // namespace shardtune::cuda
