// Attention in f32 arithmetic: what fp32 runs use, and the plain form of the faster kernels.
// A block owns a few rows of one head and segment, and streams the other side through shared
// memory, a tile at a time, so no score matrix is stored. For scores, a lane takes one streamed
// row; for sums of rows, a lane takes every 32nd column. There are no atomics: the backward pass
// runs once owning queries, for dq, and once owning keys, for dk and dv. A head wider than a tile
// is cut into slices: a block sums one of them, and goes through all of them for its scores.

#include "backend/cuda/attention/segment.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRowsPerWarp = 4;
constexpr int kOwnedRows = kWarps * kRowsPerWarp;
constexpr int kTileRows = kWarp;

// A tile's rows are one float4 longer than a head, which spreads them over the banks.
template <int kDim>
struct Tiles {
  float owned[2][kOwnedRows][kDim];
  float streamed[2][kTileRows][kDim + 4];
};

template <int kDim>
__device__ Tiles<kDim>& shared_tiles() {
  extern __shared__ float4 memory[];
  return *reinterpret_cast<Tiles<kDim>*>(memory);
}

// What one block works on. The grid is tiles by heads by slices by segments, the middle two in y.
template <int kDim>
struct Task {
  const AttentionArgs& args;
  const AttentionShape& shape = args.shape;
  Segment segment{args, static_cast<int>(blockIdx.z)};
  int head_dim = static_cast<int>(shape.head_dim);
  int slices = (head_dim + kDim - 1) / kDim;
  int head = blockIdx.y / slices;
  int slice = blockIdx.y % slices;
  int first = blockIdx.x * kOwnedRows;

  // The capped or biased score, or minus infinity where the query does not see the key.
  __device__ float score(int of_head, int query, int key, float dot) const {
    const int behind = segment.position(query) - key;
    if (query >= segment.queries || key >= segment.keys || (shape.causal && behind < 0) ||
        (shape.window > 0 && abs(behind) >= shape.window))
      return -INFINITY;
    const float scaled = dot * shape.scale;
    if (shape.soft_cap > 0) return shape.soft_cap * tanhf(scaled / shape.soft_cap);
    const int reach = static_cast<int>(shape.bias_reach);
    if (reach == 0) return scaled;
    return scaled + args.bias[(reach + max(-reach, min(reach, -behind))) * shape.heads + of_head];
  }

  // Of a score by its dot product.
  __device__ float slope(float score) const {
    const float share = shape.soft_cap > 0 ? score / shape.soft_cap : 0;
    return shape.scale * fmaxf(0, 1 - share * share);
  }

  // The keys that the block's queries may see, or the queries that may see its keys.
  __device__ int2 streamed_rows(bool owns_keys) const {
    const int64_t count = owns_keys ? segment.queries : segment.keys;
    const int64_t level = owns_keys ? first - segment.position(0) : segment.position(first);
    const int64_t far = shape.window > 0 ? shape.window - 1 : INT32_MAX;
    const int64_t behind = shape.causal && owns_keys ? 0 : far;
    const int64_t ahead = shape.causal && !owns_keys ? 0 : far;
    return {static_cast<int>(max(int64_t{0}, level - behind)),
            static_cast<int>(min(count, level + kOwnedRows + ahead))};
  }

  // Rows past `count` and columns past the head become zero.
  template <int kRows, int kStride>
  __device__ void load(float (&tile)[kRows][kStride], const Matrix& from, int64_t first_row,
                       int count, int of_head, int of_slice) const {
#pragma unroll 4
    for (int index = threadIdx.x; index < kRows * kDim; index += kThreads) {
      const int row = index / kDim;
      const int col = of_slice * kDim + index % kDim;
      tile[row][index % kDim] = row < count && col < head_dim
                                    ? load_at(from, first_row + row, of_head * head_dim + col)
                                    : 0;
    }
  }

  // The block's own slice comes last, so that it is still there for the sums.
  __device__ int slice_in_turn(int turn) const { return (slice + 1 + turn) % slices; }
};

__device__ int first_row_of_warp() { return threadIdx.x / kWarp * kRowsPerWarp; }

// Adds each of the warp's owned rows times this lane's streamed row.
template <int kDim>
__device__ void add_dots(const float (&owned)[kOwnedRows][kDim],
                         const float (&streamed)[kTileRows][kDim + 4], float (&out)[kRowsPerWarp]) {
#pragma unroll 4
  for (int col = 0; col < kDim; col += 4) {
    const float4 b = reinterpret_cast<const float4&>(streamed[lane_index()][col]);
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
      const float4 a = reinterpret_cast<const float4&>(owned[first_row_of_warp() + r][col]);
      out[r] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
  }
}

template <int kDim>
struct RowSums {
  float at[kRowsPerWarp][kDim / kWarp] = {};

  // Adds each streamed row, times the weight that its lane holds.
  __device__ void add(const float (&weights)[kRowsPerWarp],
                      const float (&streamed)[kTileRows][kDim + 4]) {
#pragma unroll 4
    for (int row = 0; row < kTileRows; ++row) {
#pragma unroll
      for (int r = 0; r < kRowsPerWarp; ++r) {
        const float weight = __shfl_sync(kAllLanes, weights[r], row);
#pragma unroll
        for (int i = 0; i < kDim / kWarp; ++i)
          at[r][i] += weight * streamed[row][i * kWarp + lane_index()];
      }
    }
  }

  __device__ void scale(int r, float factor) {
#pragma unroll
    for (int i = 0; i < kDim / kWarp; ++i) at[r][i] *= factor;
  }

  __device__ void store(const Matrix& to, int64_t first_row, int count,
                        const Task<kDim>& task) const {
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
#pragma unroll
      for (int i = 0; i < kDim / kWarp; ++i) {
        const int row = first_row_of_warp() + r;
        const int col = task.slice * kDim + i * kWarp + lane_index();
        if (row < count && col < task.head_dim)
          store_at(to, first_row + row, task.head * task.head_dim + col, at[r][i]);
      }
    }
  }
};

template <int kDim>
__global__ __launch_bounds__(kThreads) void forward(const __grid_constant__ AttentionArgs args) {
  await_previous_kernel();
  Tiles<kDim>& tiles = shared_tiles<kDim>();
  const Task<kDim> task{args};
  const Segment& segment = task.segment;
  const int first_query = segment.first_query + task.first;
  const int count = segment.queries - task.first;
  if (count <= 0) return;
  const int kv_head = task.head / static_cast<int>(args.shape.heads / args.shape.kv_heads);

  RowSums<kDim> out;
  float most[kRowsPerWarp];
  float total[kRowsPerWarp];
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    most[r] = args.sinks ? args.sinks[task.head] : -3e38F;
    total[r] = args.sinks ? 1 : 0;
  }
  const int2 range = task.streamed_rows(false);
  for (int key = range.x; key < range.y; key += kTileRows) {
    float weights[kRowsPerWarp] = {};
    for (int turn = 0; turn < task.slices; ++turn) {
      const int slice = task.slice_in_turn(turn);
      __syncthreads();
      if (task.slices > 1 || key == range.x)
        task.load(tiles.owned[0], args.q, first_query, count, task.head, slice);
      task.load(tiles.streamed[0], args.k, segment.first_key + key, range.y - key, kv_head, slice);
      if (slice == task.slice)
        task.load(tiles.streamed[1], args.v, segment.first_key + key, range.y - key, kv_head,
                  slice);
      __syncthreads();
      add_dots(tiles.owned[0], tiles.streamed[0], weights);
    }
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
      const float score = task.score(task.head, task.first + first_row_of_warp() + r,
                                     key + lane_index(), weights[r]);
      const float new_most = fmaxf(most[r], reduce_lanes(score, kWarp, Max{}));
      const float fade = __expf(most[r] - new_most);
      weights[r] = __expf(score - new_most);
      total[r] = total[r] * fade + reduce_lanes(weights[r]);
      most[r] = new_most;
      out.scale(r, fade);
    }
    out.add(weights, tiles.streamed[1]);
  }

#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    const int row = first_row_of_warp() + r;
    out.scale(r, total[r] == 0 ? 0 : 1 / total[r]);
    if (lane_index() == 0 && row < count && task.slice == 0 && args.log_sums) {
      args.log_sums[(first_query + row) * args.shape.heads + task.head] =
          total[r] == 0 ? 0 : most[r] + logf(total[r]);
    }
  }
  out.store(args.out, first_query, count, task);
}

// A warp for each row and head.
__global__ void find_row_dots(const __grid_constant__ AttentionArgs args, Matrix d_out,
                              float* row_dots) {
  await_previous_kernel();
  const int64_t index = thread_index() / kWarp;
  const int64_t row = index / args.shape.heads;
  if (row >= args.out.rows) return;
  const int64_t first = index % args.shape.heads * args.shape.head_dim;
  float sum = 0;
  for (int64_t col = first + lane_index(); col < first + args.shape.head_dim; col += kWarp)
    sum += load_at(args.out, row, col) * load_at(d_out, row, col);
  sum = reduce_lanes(sum);
  if (lane_index() == 0) row_dots[index] = sum;
}

template <int kDim, bool kOwnsKeys>
__global__ __launch_bounds__(kThreads) void backward(const __grid_constant__ AttentionArgs args,
                                                     const __grid_constant__ AttentionGrads grads,
                                                     const float* row_dots) {
  await_previous_kernel();
  Tiles<kDim>& tiles = shared_tiles<kDim>();
  const Task<kDim> task{args};
  const Segment& segment = task.segment;
  const int count = (kOwnsKeys ? segment.keys : segment.queries) - task.first;
  if (count <= 0) return;
  const int group = static_cast<int>(args.shape.heads / args.shape.kv_heads);
  const int kv_head = kOwnsKeys ? task.head : task.head / group;
  const int first_head = kOwnsKeys ? kv_head * group : task.head;
  const auto load_side = [&](auto& pair, bool of_keys, int row, int rows, int head, int slice) {
    const int64_t start = (of_keys ? segment.first_key : segment.first_query) + row;
    if (of_keys) head = kv_head;
    task.load(pair[0], of_keys ? args.k : args.q, start, rows, head, slice);
    task.load(pair[1], of_keys ? args.v : grads.d_out, start, rows, head, slice);
  };

  RowSums<kDim> d_owned;
  RowSums<kDim> dv;
  const int2 range = task.streamed_rows(kOwnsKeys);
  for (int head = first_head; head < first_head + (kOwnsKeys ? group : 1); ++head) {
    for (int other = range.x; other < range.y; other += kTileRows) {
      float weights[kRowsPerWarp] = {};
      float d_scores[kRowsPerWarp] = {};
      for (int turn = 0; turn < task.slices; ++turn) {
        const int slice = task.slice_in_turn(turn);
        __syncthreads();
        if (task.slices > 1 || other == range.x)
          load_side(tiles.owned, kOwnsKeys, task.first, count, head, slice);
        load_side(tiles.streamed, !kOwnsKeys, other, range.y - other, head, slice);
        __syncthreads();
        add_dots(tiles.owned[0], tiles.streamed[0], weights);
        add_dots(tiles.owned[1], tiles.streamed[1], d_scores);
      }
#pragma unroll
      for (int r = 0; r < kRowsPerWarp; ++r) {
        const int mine = task.first + first_row_of_warp() + r;
        const int theirs = other + lane_index();
        const int query = kOwnsKeys ? theirs : mine;
        const float score = task.score(head, query, kOwnsKeys ? mine : theirs, weights[r]);
        const int64_t at =
            (segment.first_query + min(query, segment.queries - 1)) * args.shape.heads + head;
        weights[r] = __expf(score - args.log_sums[at]);
        d_scores[r] = weights[r] * (d_scores[r] - row_dots[at]) * task.slope(score);
      }
      d_owned.add(d_scores, tiles.streamed[0]);
      if constexpr (kOwnsKeys) dv.add(weights, tiles.streamed[1]);
    }
  }
  if constexpr (kOwnsKeys) {
    d_owned.store(grads.dk, segment.first_key + task.first, count, task);
    dv.store(grads.dv, segment.first_key + task.first, count, task);
  } else {
    d_owned.store(grads.dq, segment.first_query + task.first, count, task);
  }
}

template <typename Body>
void with_tile_width(int64_t head_dim, Body body) {
  if (head_dim <= 64) return body(std::integral_constant<int, 64>{});
  body(std::integral_constant<int, 128>{});
}

template <int kDim>
Grid grid_for(const AttentionArgs& args, int64_t longest, int64_t heads) {
  static_assert(sizeof(Tiles<kDim>) <= kTuringRoomKib * kKiB);
  return {{blocks_for(longest, kOwnedRows),
           blocks_for(heads, 1) * blocks_for(args.shape.head_dim, kDim),
           blocks_for(args.bounds.segments, 1)},
          kThreads,
          sizeof(Tiles<kDim>)};
}

}  // namespace

void tiled_attention(Stream stream, const AttentionArgs& args) {
  const AttentionBounds& bounds = args.bounds;
  clear(stream, args.out);
  with_tile_width(args.shape.head_dim, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    const int64_t longest = std::min(bounds.longest_query, args.q.rows);
    launch(stream, forward<kDim>, grid_for<kDim>(args, longest, args.shape.heads), args);
  });
}

void tiled_attention_backward(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                              float* row_dots) {
  const AttentionBounds& bounds = args.bounds;
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv}) clear(stream, gradient);
  launch(stream, find_row_dots, {blocks_for(args.out.rows * args.shape.heads, kWarps), kThreads},
         args, grads.d_out, row_dots);
  with_tile_width(args.shape.head_dim, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    launch(stream, backward<kDim, false>,
           grid_for<kDim>(args, bounds.longest_query, args.shape.heads), args, grads, row_dots);
    launch(stream, backward<kDim, true>,
           grid_for<kDim>(args, bounds.longest_key, args.shape.kv_heads), args, grads, row_dots);
  });
}

}  // namespace shardtune::cuda
