// Which experts each token goes to, and with what weight. A warp takes a token. Nothing here uses
// atomics on the routes, so equal logits give equal rows.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSortThreads = kWarp * kWarp;

struct Larger {
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

__global__ void choose(Matrix logits, Routes routes) {
  await_previous_kernel();
  const int64_t token = thread_index() / kWarp;
  if (token >= routes.tokens) return;
  uint64_t last = UINT64_MAX;
  for (int j = 0; j < routes.choices; ++j) {
    uint64_t best = 0;
    for (int expert = lane_index(); expert < routes.experts; expert += kWarp) {
      const uint64_t own = preference(__float_as_uint(load_at(logits, token, expert)), expert);
      if (own < last && own > best) best = own;
    }
    last = reduce_lanes(best, kWarp, Larger{});
    if (lane_index() == 0)
      routes.expert_of_choice()[token * routes.choices + j] = expert_with(last);
  }
}

// A block takes an expert, and each of its warps a stretch of all the choices.
__global__ __launch_bounds__(kSortThreads) void sort_by_expert(Routes routes) {
  __shared__ int own_of_warp[kWarp];
  await_previous_kernel();
  const int expert = blockIdx.x;
  const int warp = threadIdx.x / kWarp;
  const auto rows = static_cast<int>(routes.rows());
  const auto stretch = static_cast<int>(round_up(ceil_div(rows, kWarp), kWarp));
  const int first = warp * stretch + lane_index();
  const auto chosen = [&](int choice) {
    return choice < rows ? routes.expert_of_choice()[choice] : INT32_MAX;
  };
  int earlier = 0;
  int own = 0;
#pragma unroll 4
  for (int choice = first; choice < first + stretch; choice += kWarp) {
    earlier += chosen(choice) < expert;
    own += chosen(choice) == expert;
  }
  own = reduce_lanes(own);
  if (lane_index() == 0) own_of_warp[warp] = own;
  earlier = reduce_row(earlier);
  if (threadIdx.x == 0) routes.offsets()[expert] = earlier;

  int row = earlier + reduce_lanes(lane_index() < warp ? own_of_warp[lane_index()] : 0);
#pragma unroll 4
  for (int choice = first; choice < first + stretch; choice += kWarp) {
    const bool is_own = chosen(choice) == expert;
    const unsigned lanes = __ballot_sync(kAllLanes, is_own);
    if (is_own) {
      const int place = row + __popc(lanes & ((1U << lane_index()) - 1));
      routes.row_of_choice()[choice] = place;
      routes.token_of_row()[place] = choice / static_cast<int>(routes.choices);
    }
    row += __popc(lanes);
  }
}

__global__ void weigh(WeighArgs args, Matrix d_logits) {
  await_previous_kernel();
  const int64_t token = thread_index() / kWarp;
  if (token >= args.routes.tokens) return;
  const auto for_each_expert = [&](auto body) {
    for (int expert = lane_index(); expert < args.routes.experts; expert += kWarp) body(expert);
  };
  // The first choice has the largest logit.
  const float peak =
      load_at(args.logits, token, args.routes.expert_of_choice()[token * args.routes.choices]);
  const auto term = [&](int expert) {
    return args.is_in_softmax(token, expert) ? expf(load_at(args.logits, token, expert) - peak) : 0;
  };
  const auto incoming = [&](int expert) {
    return d_logits.data && args.is_kept(token, expert) ? load_at(args.weights, token, expert) : 0;
  };
  float sum = 0;
  float mean = 0;
  for_each_expert([&](int expert) {
    const float own = term(expert);
    sum += own;
    mean += own * incoming(expert);
  });
  sum = reduce_lanes(sum);
  mean = reduce_lanes(mean) / sum;
  for_each_expert([&](int expert) {
    const float share = args.kind == Weighing::Counts ? 1 : term(expert) / sum;
    if (d_logits.data) return store_at(d_logits, token, expert, share * (incoming(expert) - mean));
    store_at(args.weights, token, expert, args.is_kept(token, expert) ? share : 0);
  });
}

__global__ void balance(BalanceArgs args) {
  await_previous_kernel();
  const int segment = blockIdx.x;
  const float factor = args.factors[segment];
  float sum = 0;
  for (int expert = threadIdx.x; expert < args.counts.cols; expert += kWarp) {
    const float count = *element<float>(args.counts, segment, expert);
    sum += count * *element<float>(args.shares, segment, expert);
    *element<float>(args.d_shares, segment, expert) = count * factor * args.state->gradient_seed();
  }
  sum = reduce_lanes(sum);
  if (threadIdx.x == 0) atomicAdd(args.loss_sum, factor * sum);
}

Grid warp_for_each_token(const Routes& routes) {
  return {blocks_for(routes.tokens * kWarp, kThreads), kThreads};
}

}  // namespace

void route(Stream stream, Matrix logits, const Routes& routes) {
  launch(stream, choose, warp_for_each_token(routes), logits, routes);
  // One more block than there are experts writes the last offset.
  launch(stream, sort_by_expert, {blocks_for(routes.experts + 1, 1), kSortThreads}, routes);
}

void weigh_experts(Stream stream, const WeighArgs& args, Matrix d_logits) {
  launch(stream, weigh, warp_for_each_token(args.routes), args, d_logits);
}

void balance_loss(Stream stream, const BalanceArgs& args) {
  launch(stream, balance, {blocks_for(args.counts.rows, 1), kWarp}, args);
}

}  // namespace shardtune::cuda
