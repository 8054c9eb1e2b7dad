// A chunk's gradients, given its states. chunk.cuh has the symbols. A warp takes sixteen tokens.
//   E = dO U^T . G                  F = -beta X U^T . G, below the diagonal
//   dV = beta X                     db = (1 - beta) X . U, for each token
//   dQ = e^c dO S^T + E K
//   dK = (F K - beta e^c X S^T) + (F^T K + E^T Q + e^(c_last - c) U dS'^T)
// Raising a token's c scales up its Q and the first half of its dK's terms, and scales down the
// second. So dc = Q . dQ + K . (first half - second half), and c_last also scales all of S'.

#include "backend/cuda/delta/chunk.cuh"

namespace shardtune::cuda::delta {
namespace {

// A number for each of a lane's two tokens.
struct ByToken {
  float at[2];
};

template <typename T>
class Gradients {
 public:
  struct Shared {
    union {
      struct {
        HeadTile d_out, x, updates;
      } values;
      struct {
        HeadTile state[2], keys;
      } products;
    };
    Gates gates;
    float dc[kChunk];
  };

  __device__ static void run(const Problem& problem, Shared& shared) {
    const auto chunk = Chunk<T>::in_slot(problem, blockIdx.y, blockIdx.x);
    if (chunk.rows > 0) Gradients(chunk, shared).find_all();
  }

 private:
  using Square = Weights<16, kChunk>;
  using Own = Weights<16, kDim>;

  __device__ Gradients(const Chunk<T>& chunk, Shared& shared)
      : chunk_(chunk), problem_(chunk.problem), shared_(shared), gates_(shared.gates) {}

  __device__ static Own own(const Rows<T>& rows) {
    return load_weights<16, kDim>(rows.from(warp_row()));
  }

  __device__ static Own by_token(const Own& rows, auto factor) {
    return scaled<T>(rows, [&](int row, int) { return factor(warp_row() + row); });
  }

  // value(product, i, j) of the warp's rows i of `left` and all rows j of `right`.
  __device__ static Square square(HeadTile& left, HeadTile& right, auto value) {
    Sums<16, kChunk> sums;
    multiply_rows<T>(sums, Place(left).moved(warp_row(), 0), Place(right));
    return sums.template map<T>([&](float product, int r, int c) {
      return value(product, warp_row() + row_at(r), col_at(c));
    });
  }

  __device__ void find_squares() {
    auto& tiles = shared_.values;
    copy_tile<kThreads>(chunk_.values(problem_.args.out), tiles.d_out);
    copy_tile<kThreads>(chunk_.values(problem_.grads.dv), tiles.x);
    copy_tile<kThreads>(chunk_.values(problem_.scratch.updates), tiles.updates);
    shared_.gates.load(chunk_.gates());
    await_tiles();
    const auto e = [&](float product, int i, int j) { return product * gates_.between(i, j); };
    const auto f = [&](float product, int i, int j) {
      return i == j ? 0 : -gates_.beta[i] * e(product, i, j);
    };
    e_ = square(tiles.d_out, tiles.updates, e);
    e_turned_ =
        square(tiles.updates, tiles.d_out, [&](float x, int j, int i) { return e(x, i, j); });
    f_turned_ = square(tiles.updates, tiles.x, [&](float x, int j, int i) { return f(x, i, j); });
    ByToken diagonal{};
    f_ = square(tiles.x, tiles.updates, [&](float product, int i, int j) {
      diagonal.at[0] += i == j && i % 16 < 8 ? product : 0;
      diagonal.at[1] += i == j && i % 16 >= 8 ? product : 0;
      return f(product, i, j);
    });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int i = warp_row() + row_at(r);
      const float db = reduce_lanes(diagonal.at[r], 4) * (1 - gates_.beta[i]);
      if (lane_pair() == 0 && i < chunk_.rows)
        store_at(problem_.grads.db, chunk_.first_row + i, chunk_.head, db);
    }
  }

  __device__ void load_products(const Matrix& states, const Matrix& keys) {
    auto& tiles = shared_.products;
    __syncthreads();
    copy_tile<kThreads>(chunk_.state(states), tiles.state[0]);
    copy_tile<kThreads>(chunk_.state(states).from(kChunk), tiles.state[1]);
    copy_tile<kThreads>(chunk_.keys(keys), tiles.keys);
    await_tiles();
  }
  __device__ void add_with_state(const Own& rows) {
    add_weighted_rows<T>(sums_, rows, Place(shared_.products.state[0]));
  }
  __device__ void add_with_keys(const Square& weights) {
    add_weighted_rows<T>(sums_, weights, Place(shared_.products.keys));
  }

  // Each token's sums so far, times its own row.
  __device__ ByToken dots_with(const Own& rows) {
    ByToken dots{};
    sums_.for_each([&](float sum, int r, int c) { dots.at[r] += sum * weight_at<T>(rows, r, c); });
    return {reduce_lanes(dots.at[0], 4), reduce_lanes(dots.at[1], 4)};
  }

  // This thread's part of dS' . S
  __device__ float dot_of_states() const {
    const T* state = chunk_.state(problem_.scratch.states).start;
    const T* d_state = chunk_.state(problem_.scratch.d_states).start;
    float sum = 0;
#pragma unroll 4
    for (int at = threadIdx.x * kVector; at < chunk_.shape().head_state();
         at += kThreads * kVector) {
      const Floats8 x = load8(state + at);
      const Floats8 dx = load8(d_state + at);
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum += x.at[i] * dx.at[i];
    }
    return sum;
  }

  __device__ void find_all() {
    const DeltaArgs& args = problem_.args;
    const DeltaScratch& scratch = problem_.scratch;
    find_squares();

    load_products(scratch.states, args.k);
    sums_ = {};
    add_with_state(
        by_token(own(chunk_.values(args.out)), [&](int i) { return gates_.since_start[i]; }));
    add_with_keys(e_);
    store_weights(rounded<T>(sums_), chunk_.own_keys(scratch.dq).from(warp_row()));
    const ByToken of_queries = dots_with(own(chunk_.keys(args.q)));

    const Rows<T> dv = chunk_.values(problem_.grads.dv);
    const Own x = own(dv);
    store_weights(by_token(x, [&](int i) { return gates_.beta[i]; }), dv.from(warp_row()));
    sums_ = {};
    add_with_state(by_token(x, [&](int i) { return -gates_.beta[i] * gates_.since_start[i]; }));
    add_with_keys(f_);
    const Own k = own(chunk_.keys(args.k));
    const ByToken first_half = dots_with(k);
    add_with_keys(f_turned_);

    load_products(scratch.d_states, args.q);
    add_with_keys(e_turned_);
    const ByToken within_chunk = dots_with(k);
    add_with_state(
        by_token(own(chunk_.values(scratch.updates)), [&](int i) { return gates_.until_end[i]; }));
    const ByToken whole = dots_with(k);
    store_weights(rounded<T>(sums_), chunk_.own_keys(scratch.dk).from(warp_row()));

    float of_last = gates_.whole_decay() * dot_of_states();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (lane_pair() != 0) break;
      shared_.dc[warp_row() + row_at(r)] = of_queries.at[r] + 2 * first_half.at[r] - whole.at[r];
      of_last += whole.at[r] - within_chunk.at[r];
    }
    write_da(reduce_row(of_last));
  }

  // A token's g is part of every c from its own on.
  __device__ void write_da(float dg) const {
    const int token = threadIdx.x;
    if (token >= chunk_.rows) return;
    for (int later = token; later < chunk_.rows; ++later) dg += shared_.dc[later];
    store_at(problem_.grads.da, chunk_.first_row + token, chunk_.head,
             dg * chunk_.gates_of(token).g_by_a);
  }

  const Chunk<T>& chunk_;
  const Problem& problem_;
  Shared& shared_;
  const Gates& gates_;
  Square e_, e_turned_, f_, f_turned_;
  Sums<16, kDim> sums_;
};

}  // namespace

void find_gradients(Stream stream, const Problem& problem) {
  launch_pass<Gradients>(stream, problem, every_chunk(problem.args));
}

}  // namespace shardtune::cuda::delta
