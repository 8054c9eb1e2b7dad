// The state and its gradient, from chunk to chunk. chunk.cuh has the symbols.
//
// A state's columns are independent, so a warp keeps sixteen of them in its registers, as rows of
// S^T. Every product is transposed to match, and then finds its left operand in registers too.

#include "backend/cuda/delta/chunk.cuh"

namespace shardtune::cuda::delta {
namespace {

constexpr int kBlockValues = kThreads / kWarp * 16;

using State = Sums<16, kDim>;
using ByToken = Sums<16, kChunk>;

struct ChunkTiles {
  HeadTile q, k;
  SquareTile inverse, scores;
  Gates gates;

  template <typename T>
  __device__ void load(const Chunk<T>& chunk, bool with_queries) {
    const Problem& problem = chunk.problem;
    __syncthreads();
    copy_tile<kThreads>(chunk.keys(problem.args.k), k);
    copy_tile<kThreads>(chunk.square(problem.scratch.inverses), inverse);
    if (with_queries) {
      copy_tile<kThreads>(chunk.keys(problem.args.q), q);
      copy_tile<kThreads>(chunk.square(problem.scratch.scores), scores);
    }
    gates.load(chunk.gates());
  }
};

__device__ int first_value() { return blockIdx.z * kBlockValues + warp_row(); }

__device__ int count_chunks(const DeltaArgs& args) {
  return (args.offsets[blockIdx.x + 1] - args.offsets[blockIdx.x] + kChunk - 1) / kChunk;
}

// The warp's columns of a matrix that is shaped as v, transposed.
template <typename T>
__device__ Weights<16, kChunk> load_values(const Chunk<T>& chunk, const Matrix& matrix) {
  return transposed(load_weights<kChunk, 16>(chunk.values(matrix).from(0, first_value())));
}

template <typename T>
__device__ void store_values(const Weights<16, kChunk>& values, const Chunk<T>& chunk,
                             const Matrix& matrix) {
  store_weights(transposed(values), chunk.values(matrix).from(0, first_value()));
}

// Calls body(element, its place among the states that decoding keeps).
template <typename Body>
__device__ void for_each_kept(State& state, const DeltaArgs& args, Body body) {
  const DeltaShape& shape = args.shape;
  const int64_t slot = args.slots[blockIdx.x];
  float* kept = args.states + (slot * shape.value_heads + blockIdx.y) * shape.head_state();
  state.for_each([&](float& own, int r, int c) {
    const int value = first_value() + row_at(r);
    if (value < shape.value_dim && col_at(c) < shape.key_dim)
      body(own, kept[value * shape.key_dim + col_at(c)]);
  });
}

template <typename T>
struct Forward {
  using Shared = ChunkTiles;

  __device__ static void step(const Chunk<T>& chunk, Shared& tiles, State& state) {
    const DeltaScratch& scratch = chunk.problem.scratch;
    const bool is_for_backward = scratch.states.data != nullptr;
    const Gates& gates = tiles.gates;
    tiles.load(chunk, !is_for_backward);
    const Weights<16, kChunk> v = load_values(chunk, chunk.problem.args.v);
    const Weights<16, kDim> entering = rounded<T>(state);
    if (is_for_backward) store_weights(entering, chunk.state(scratch.states).from(first_value()));
    await_tiles();

    ByToken sums{};
    add_row_products<T>(sums, entering, Place(tiles.k));
    const Weights<16, kChunk> corrections = sums.template map<T>([&](float known, int r, int c) {
      return gates.beta[col_at(c)] * (weight_at<T>(v, r, c) - gates.since_start[col_at(c)] * known);
    });
    sums = {};
    add_row_products<T>(sums, corrections, Place(tiles.inverse));
    const Weights<16, kChunk> updates = rounded<T>(sums);

    state.for_each([&](float& own, int, int) { own *= gates.whole_decay(); });
    add_weighted_rows<T>(state, sums.template map<T>([&](float update, int, int c) {
      return update * gates.until_end[col_at(c)];
    }),
                         Place(tiles.k));
    if (is_for_backward) return store_values(updates, chunk, scratch.updates);

    sums = {};
    add_row_products<T>(sums, entering, Place(tiles.q));
    sums.for_each([&](float& out, int, int c) { out *= gates.since_start[col_at(c)]; });
    add_row_products<T>(sums, updates, Place(tiles.scores));
    store_values(rounded<T>(sums), chunk, chunk.problem.args.out);
  }

  __device__ static void run(const Problem& problem, Shared& tiles) {
    const DeltaArgs& args = problem.args;
    const int chunks = count_chunks(args);
    if (chunks == 0) return;
    State state{};
    if (args.states && args.positions[args.offsets[blockIdx.x]] > 0)
      for_each_kept(state, args, [](float& own, float kept) { own = kept; });
    for (int index = 0; index < chunks; ++index)
      step(Chunk<T>::of_segment(problem, blockIdx.y, blockIdx.x, index), tiles, state);
    if (args.states) for_each_kept(state, args, [](float own, float& kept) { kept = own; });
  }
};

//   dU = P^T dO + e^(c_last - c) K dS'        X = T^T dU
//   dS = e^(c_last) dS' + (e^c Q)^T dO - (beta e^c K)^T X
template <typename T>
struct Backward {
  using Shared = ChunkTiles;

  __device__ static void step(const Chunk<T>& chunk, Shared& tiles, State& d_state) {
    const Problem& problem = chunk.problem;
    const Gates& gates = tiles.gates;
    tiles.load(chunk, true);
    const Weights<16, kChunk> d_out = load_values(chunk, problem.args.out);
    const Weights<16, kDim> leaving = rounded<T>(d_state);
    store_weights(leaving, chunk.state(problem.scratch.d_states).from(first_value()));
    await_tiles();

    ByToken sums{};
    add_row_products<T>(sums, leaving, Place(tiles.k));
    sums.for_each([&](float& sum, int, int c) { sum *= gates.until_end[col_at(c)]; });
    add_weighted_rows<T>(sums, d_out, Place(tiles.scores));
    const Weights<16, kChunk> d_updates = rounded<T>(sums);
    sums = {};
    add_weighted_rows<T>(sums, d_updates, Place(tiles.inverse));
    store_values(rounded<T>(sums), chunk, problem.grads.dv);

    d_state.for_each([&](float& own, int, int) { own *= gates.whole_decay(); });
    add_weighted_rows<T>(d_state,
                         scaled<T>(d_out, [&](int, int token) { return gates.since_start[token]; }),
                         Place(tiles.q));
    add_weighted_rows<T>(d_state, sums.template map<T>([&](float x, int, int c) {
      return -x * gates.beta[col_at(c)] * gates.since_start[col_at(c)];
    }),
                         Place(tiles.k));
  }

  __device__ static void run(const Problem& problem, Shared& tiles) {
    State d_state{};
    for (int index = count_chunks(problem.args) - 1; index >= 0; --index)
      step(Chunk<T>::of_segment(problem, blockIdx.y, blockIdx.x, index), tiles, d_state);
  }
};

dim3 every_state(const DeltaArgs& args) {
  return {blocks_for(args.segments, 1), blocks_for(args.shape.value_heads, 1),
          blocks_for(args.shape.value_dim, kBlockValues)};
}

}  // namespace

void carry_states(Stream stream, const Problem& problem) {
  launch_pass<Forward>(stream, problem, every_state(problem.args));
}

void carry_state_gradients(Stream stream, const Problem& problem) {
  launch_pass<Backward>(stream, problem, every_state(problem.args));
}

}  // namespace shardtune::cuda::delta
