// The second backward pass (see pass.cuh), with keys along the rows of its scores:
//   dv = p^T d_out,  dk = scale * ds^T q,  ds = p * (d_out v^T - mean)
// Two warps share each run of keys. One forms p and sums dv; the other forms d_out v^T, is handed
// p, and sums dk. Each so holds half of the sums, and has room for twice the rows.
// A block goes through the query heads that share its keys, and so adds them up for free.

#include "backend/cuda/attention/pass.cuh"

namespace shardtune::cuda {
namespace flash {

struct KeysTilings {
  // clang-format off
  static constexpr Tiling kTilings[] = {
  //  dim room warps rows step blocks
    {  64, 163,   4,   32,  64,    3},
    {  64,  99,   8,   32,  64,    1},
    { 128, 227,   4,   32,  64,    2},
    { 128, 163,   8,   32,  64,    1},
    { 128,  99,   8,   16,  32,    1},
    { 256, 227,   8,   16,  64,    1},
    { 256, 163,   8,   16,  32,    1},
    { 256,  99,   8,   16,  16,    1},
    { 512, 227,   8,   16,  16,    1},
    { 512, 163,   4,   16,  16,    1},
    { 512,  99,   2,   16,  16,    1},
    {  64,  64,   8,   32,  32,    1},
    { 128,  64,   8,   16,  32,    1},
    { 256,  64,   4,   16,  16,    1},
  };
  // clang-format on
};

// A barrier for two warps. The giver need not wait, but compute-sanitizer cannot follow bar.arrive.
__device__ void meet_partner(int barrier) {
  asm volatile("bar.sync %0, 64;" ::"r"(barrier) : "memory");
}

// Weights on their way to the same lanes of another warp.
template <int kRows, int kStep>
struct Handover {
  static constexpr int kCount = kRows / 16 * (kStep / 16);
  uint4 fragments[kCount][kWarp];

  __device__ void give(const Weights<kRows, kStep>& weights) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      fragments[i][lane_index()] = weights.at[i % (kRows / 16)][i / (kRows / 16)];
  }
  __device__ Weights<kRows, kStep> take() const {
    Weights<kRows, kStep> weights;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      weights.at[i % (kRows / 16)][i / (kRows / 16)] = fragments[i][lane_index()];
    return weights;
  }
};

template <typename T, Tiling kTiling>
struct BackwardKeys {
  static constexpr Tiling kTiles = kTiling;
  static constexpr Owns kOwns = Owns::Keys;
  static constexpr int kDim = kTiling.dim;
  static constexpr int kRows = kTiling.warp_rows;
  static constexpr int kStep = kTiling.step;
  static constexpr int kThreads = kTiling.threads();
  static constexpr int kPairs = kTiling.warps / 2;
  static constexpr int kOwnedRows = kPairs * kRows;
  // On Turing the next rows wait in registers.
  static constexpr int kStages = kTiling.room_kib == kTuringRoomKib ? 1 : 2;
  static_assert(kStep <= kThreads);

  // Arrays of two are indexed by a warp's role.
  enum Role { kSumsDv, kSumsDk };

  struct Stage {
    TileBytes<kStep, kDim> rows[2];  // q, d_out
    float terms[2][kStep];           // log sums, means
  };
  struct Shared {
    TileBytes<kOwnedRows, kDim> owned[2];  // k, v
    Stage stages[kStages];
    Handover<kRows, kStep> handovers[kPairs];
  };

  class StageFetch {
   public:
    __device__ void start(const Problem& problem, const Task& task, int head, int first,
                          Stage& stage) {
      q_.start(task.streamed<T>(problem.args.q, head).from(first), stage.rows[0]);
      d_out_.start(task.streamed<T>(problem.grads.d_out, head).from(first), stage.rows[1]);
      const int row = first + threadIdx.x;
      const RowTerms* terms = problem.scratch.row_terms + head * problem.args.q.rows;
      terms_ = threadIdx.x < kStep && row < task.job.streamed ? terms[task.job.first_streamed + row]
                                                              : RowTerms{};
    }
    __device__ void finish(Stage& stage) {
      q_.finish(stage.rows[0]);
      d_out_.finish(stage.rows[1]);
      if (threadIdx.x >= kStep) return;
      stage.terms[kSumsDv][threadIdx.x] = terms_.log2_sum;
      stage.terms[kSumsDk][threadIdx.x] = terms_.mean;
    }

   private:
    Fetch<kStep, kDim, kThreads> q_, d_out_;
    RowTerms terms_;
  };

  // Turns a warp's product into its weights: p, or ds.
  __device__ static Weights<kRows, kStep> weigh(const ScoreRule& rule,
                                                const Meeting<kRows, kStep>& meeting, int head,
                                                int role, Sums<kRows, kStep>& product,
                                                const float* terms,
                                                Handover<kRows, kStep>& handover, int barrier) {
    const auto term = [&](int c) {
      const float2 pair = reinterpret_cast<const float2*>(terms)[c / 2 * 4 + lane_pair()];
      return c % 2 == 0 ? pair.x : pair.y;
    };
    if (role == kSumsDk) {
      product.for_each([&](float& dp, int, int c) { dp -= term(c); });
      meet_partner(barrier);
      const Weights<kRows, kStep> p = handover.take();
      return product.template map<T>(
          [&](float dp, int r, int c) { return dp * weight_at<T>(p, r, c); });
    }
    meeting.adjust(product, head);
    if (rule.cap != 0) {
      handover.give(product.template map<T>([&](float score, int, int c) {
        return rule.probability(score, term(c)) * rule.cap_slope(score);
      }));
    }
    const Weights<kRows, kStep> p = product.template map<T>(
        [&](float score, int, int c) { return rule.probability(score, term(c)); });
    if (rule.cap == 0) handover.give(p);
    meet_partner(barrier);
    return p;
  }

  __device__ static void run(const Problem& problem, const Task& task, Shared& shared) {
    const AttentionArgs& args = problem.args;
    const int heads = static_cast<int>(args.shape.heads) / problem.heads;
    const int first_head = task.head * heads;
    Fetch<kOwnedRows, kDim, kThreads> fetch_k, fetch_v;
    StageFetch fetch;
    fetch_k.start(task.owned<T>(args.k, first_head / problem.group), shared.owned[0]);
    fetch_v.start(task.owned<T>(args.v, first_head / problem.group), shared.owned[1]);
    fetch.start(problem, task, first_head, 0, shared.stages[0]);
    fetch_k.finish(shared.owned[0]);
    fetch_v.finish(shared.owned[1]);

    const int role = task.warp / kPairs;
    const int pair = task.warp % kPairs;
    const Place<kDim> owned = Place(shared.owned[role]).moved(pair * kRows, 0);
    Sums<kRows, kTiling.slice()> sums{};
    int next_first = 0;
    int next_head = first_head;
    int turn = 0;
    do {
      const int first = next_first;
      const int head = next_head;
      if (++next_head == first_head + heads) {
        next_head = first_head;
        next_first += kStep;
      }
      Stage& stage = shared.stages[turn];
      turn = (turn + 1) % kStages;
      if constexpr (kStages == 1) __syncthreads();
      fetch.finish(stage);
      __syncthreads();
      if (next_first < task.job.streamed)
        fetch.start(problem, task, next_head, next_first, shared.stages[turn]);

      const Meeting<kRows, kStep> meeting(problem.rule, task.job, pair * kRows, first);
      if (!meeting.sees_any()) {
        // The race check takes a barrier that is skipped in some rounds for one that is missing.
        meet_partner(1 + pair);
        continue;
      }
      Sums<kRows, kStep> product;
      multiply_rows<T>(product, owned, Place(stage.rows[role]));
      const Weights<kRows, kStep> weights =
          weigh(problem.rule, meeting, head, role, product, stage.terms[role],
                shared.handovers[pair], 1 + pair);
      add_weighted_rows<T>(sums, weights,
                           Place(stage.rows[1 - role]).moved(0, task.first_col / kVector));
    } while (next_first < task.job.streamed);

    const Matrix& result = role == kSumsDv ? problem.grads.dv : problem.grads.dk;
    store_rows(
        sums, [&](int) { return role == kSumsDv ? 1 : args.shape.scale; }, owned,
        task.owned<T>(result, task.head).from(pair * kRows, task.first_col));
  }
};

// Into how many blocks to split the query heads that share keys. With few keys, the longest job
// would otherwise outlast all the rest.
int64_t count_splits(const AttentionArgs& args, int64_t room_bytes) {
  constexpr int64_t kRowsToFillAMultiprocessor = 192;
  const AttentionShape& shape = args.shape;
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t wanted = current_card().multiprocessors * kRowsToFillAMultiprocessor;
  const int64_t rows = args.k.rows * shape.kv_heads;
  const int64_t bytes = rows * shape.head_dim * size_of(args.k.dtype);
  int64_t splits = 1;
  for (int64_t more = 2; more <= group && splits * rows < wanted; ++more) {
    if (group % more == 0 && more * bytes <= room_bytes) splits = more;
  }
  return splits;
}

}  // namespace flash

void flash_backward_keys(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                         const AttentionScratch& scratch) {
  const int64_t splits = flash::count_splits(args, scratch.split_sums[0].bytes);
  AttentionGrads sums = grads;
  if (splits > 1) {
    const int64_t cols = splits * grads.dk.cols;
    sums.dk = {scratch.split_sums[0].data, grads.dk.dtype, grads.dk.rows, cols, cols};
    sums.dv = {scratch.split_sums[1].data, grads.dv.dtype, grads.dv.rows, cols, cols};
  }
  flash::launch_pass<flash::BackwardKeys, flash::KeysTilings>(stream, {args, sums, scratch},
                                                              {sums.dk, sums.dv});
  if (splits > 1) sum_heads(stream, {sums.dk, sums.dv}, args.shape.head_dim, {grads.dk, grads.dv});
}

}  // namespace shardtune::cuda
