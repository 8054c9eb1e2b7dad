// Attention in f32 arithmetic, for what cuDNN does not take: fp32, relative bias and decoding.
// A block owns a few rows of one head and segment, and streams the other side through shared
// memory, a tile at a time, so no score matrix is stored. For scores, a lane takes one streamed
// row; for sums of rows, a lane takes every 32nd column. There are no atomics: the backward pass
// runs once owning queries, for dq, and once owning keys, for dk and dv.

#include "backend/cuda/device.cuh"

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

struct Segment {
  int64_t first_query;
  int64_t first_key;
  int queries;
  int keys;

  __device__ Segment(const AttentionArgs& args, int index)
      : first_query(args.query_offsets[index]),
        first_key(args.key_offsets[index]),
        queries(args.query_offsets[index + 1] - args.query_offsets[index]),
        keys(args.key_counts ? args.key_counts[index]
                             : args.key_offsets[index + 1] - args.key_offsets[index]) {}

  __device__ int position(int query) const { return query + keys - queries; }

  // The scaled and biased score, or minus infinity where the query does not see the key.
  __device__ float score(const AttentionArgs& args, int head, int query, int key, float dot) const {
    const AttentionShape& shape = args.shape;
    const int behind = position(query) - key;
    if (query >= queries || key >= keys || (shape.causal && behind < 0) ||
        (shape.window > 0 && behind >= shape.window))
      return -INFINITY;
    const int reach = static_cast<int>(shape.bias_reach);
    return dot * shape.scale +
           (reach > 0 ? args.bias[(reach + max(-reach, min(reach, -behind))) * shape.heads + head]
                      : 0);
  }

  // The keys that kOwnedRows queries may see, and the queries that may see kOwnedRows keys.
  __device__ int2 keys_for(const AttentionShape& shape, int query) const {
    return {shape.window > 0 ? max(0, position(query) - static_cast<int>(shape.window) + 1) : 0,
            shape.causal ? min(keys, position(query) + kOwnedRows) : keys};
  }
  __device__ int2 queries_for(const AttentionShape& shape, int key) const {
    const int level = key - position(0);
    return {shape.causal ? max(0, level) : 0,
            shape.window > 0 ? min(queries, level + kOwnedRows + static_cast<int>(shape.window))
                             : queries};
  }
};

// Rows past `count` and columns past the head become zero.
template <int kDim, int kRows, int kStride>
__device__ void load_tile(float (&tile)[kRows][kStride], const Matrix& from, int64_t first_row,
                          int count, int head, int head_dim) {
#pragma unroll 8
  for (int index = threadIdx.x; index < kRows * kDim; index += kThreads) {
    const int row = index / kDim;
    const int col = index % kDim;
    tile[row][col] =
        row < count && col < head_dim ? load_at(from, first_row + row, head * head_dim + col) : 0;
  }
}

__device__ int lane() { return threadIdx.x % kWarp; }
__device__ int first_row_of_warp() { return threadIdx.x / kWarp * kRowsPerWarp; }

// Each of the warp's owned rows times this lane's streamed row.
template <int kDim>
__device__ void dots(const float (&owned)[kOwnedRows][kDim],
                     const float (&streamed)[kTileRows][kDim + 4], float (&out)[kRowsPerWarp]) {
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) out[r] = 0;
#pragma unroll 4
  for (int col = 0; col < kDim; col += 4) {
    const float4 b = reinterpret_cast<const float4&>(streamed[lane()][col]);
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
          at[r][i] += weight * streamed[row][i * kWarp + lane()];
      }
    }
  }

  __device__ void scale(int r, float factor) {
#pragma unroll
    for (int i = 0; i < kDim / kWarp; ++i) at[r][i] *= factor;
  }

  __device__ void store(const Matrix& to, int64_t first_row, int count, int head,
                        int head_dim) const {
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
#pragma unroll
      for (int i = 0; i < kDim / kWarp; ++i) {
        const int row = first_row_of_warp() + r;
        const int col = i * kWarp + lane();
        if (row < count && col < head_dim)
          store_at(to, first_row + row, head * head_dim + col, at[r][i]);
      }
    }
  }
};

// The grid is tiles by heads by segments.
template <int kDim>
__global__ __launch_bounds__(kThreads) void forward(const __grid_constant__ AttentionArgs args) {
  await_previous_kernel();
  Tiles<kDim>& tiles = shared_tiles<kDim>();
  const Segment segment(args, blockIdx.z);
  const int first = blockIdx.x * kOwnedRows;
  if (first >= segment.queries) return;
  const int head = blockIdx.y;
  const int kv_head = head / static_cast<int>(args.shape.heads / args.shape.kv_heads);
  const int head_dim = static_cast<int>(args.shape.head_dim);
  load_tile<kDim>(tiles.owned[0], args.q, segment.first_query + first, segment.queries - first,
                  head, head_dim);

  RowSums<kDim> out;
  float most[kRowsPerWarp] = {-3e38F, -3e38F, -3e38F, -3e38F};
  float total[kRowsPerWarp] = {};
  const int2 range = segment.keys_for(args.shape, first);
  for (int key = range.x; key < range.y; key += kTileRows) {
    __syncthreads();
    load_tile<kDim>(tiles.streamed[0], args.k, segment.first_key + key, range.y - key, kv_head,
                    head_dim);
    load_tile<kDim>(tiles.streamed[1], args.v, segment.first_key + key, range.y - key, kv_head,
                    head_dim);
    __syncthreads();
    float weights[kRowsPerWarp];
    dots(tiles.owned[0], tiles.streamed[0], weights);
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
      const float score =
          segment.score(args, head, first + first_row_of_warp() + r, key + lane(), weights[r]);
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
    const int query = first + first_row_of_warp() + r;
    out.scale(r, total[r] == 0 ? 0 : 1 / total[r]);
    if (lane() == 0 && query < segment.queries && args.log_sums) {
      args.log_sums[(segment.first_query + query) * args.shape.heads + head] =
          total[r] == 0 ? 0 : most[r] + logf(total[r]);
    }
  }
  out.store(args.out, segment.first_query + first, segment.queries - first, head, head_dim);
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
  for (int64_t col = first + lane(); col < first + args.shape.head_dim; col += kWarp)
    sum += load_at(args.out, row, col) * load_at(d_out, row, col);
  sum = reduce_lanes(sum);
  if (lane() == 0) row_dots[index] = sum;
}

template <int kDim, bool kOwnsKeys>
__global__ __launch_bounds__(kThreads) void backward(const __grid_constant__ AttentionArgs args,
                                                     const __grid_constant__ AttentionGrads grads,
                                                     const float* row_dots) {
  await_previous_kernel();
  Tiles<kDim>& tiles = shared_tiles<kDim>();
  const Segment segment(args, blockIdx.z);
  const int first = blockIdx.x * kOwnedRows;
  const int count = (kOwnsKeys ? segment.keys : segment.queries) - first;
  if (count <= 0) return;
  const int group = static_cast<int>(args.shape.heads / args.shape.kv_heads);
  const int kv_head = kOwnsKeys ? blockIdx.y : blockIdx.y / group;
  const int first_head = kOwnsKeys ? kv_head * group : blockIdx.y;
  const int head_dim = static_cast<int>(args.shape.head_dim);
  const auto load_side = [&](auto& pair, bool of_keys, int row, int rows, int head) {
    const int64_t start = (of_keys ? segment.first_key : segment.first_query) + row;
    load_tile<kDim>(pair[0], of_keys ? args.k : args.q, start, rows, of_keys ? kv_head : head,
                    head_dim);
    load_tile<kDim>(pair[1], of_keys ? args.v : grads.d_out, start, rows, of_keys ? kv_head : head,
                    head_dim);
  };
  load_side(tiles.owned, kOwnsKeys, first, count, first_head);

  RowSums<kDim> d_owned;
  RowSums<kDim> dv;
  const int2 range =
      kOwnsKeys ? segment.queries_for(args.shape, first) : segment.keys_for(args.shape, first);
  for (int head = first_head; head < first_head + (kOwnsKeys ? group : 1); ++head) {
    for (int other = range.x; other < range.y; other += kTileRows) {
      __syncthreads();
      load_side(tiles.streamed, !kOwnsKeys, other, range.y - other, head);
      __syncthreads();
      float weights[kRowsPerWarp];
      float d_scores[kRowsPerWarp];
      dots(tiles.owned[0], tiles.streamed[0], weights);
      dots(tiles.owned[1], tiles.streamed[1], d_scores);
#pragma unroll
      for (int r = 0; r < kRowsPerWarp; ++r) {
        const int mine = first + first_row_of_warp() + r;
        const int query = kOwnsKeys ? other + lane() : mine;
        const float score =
            segment.score(args, head, query, kOwnsKeys ? mine : other + lane(), weights[r]);
        const int64_t at =
            (segment.first_query + min(query, segment.queries - 1)) * args.shape.heads + head;
        weights[r] = __expf(score - args.log_sums[at]);
        d_scores[r] = weights[r] * (d_scores[r] - row_dots[at]) * args.shape.scale;
      }
      d_owned.add(d_scores, tiles.streamed[0]);
      if constexpr (kOwnsKeys) dv.add(weights, tiles.streamed[1]);
    }
  }
  if constexpr (kOwnsKeys) {
    d_owned.store(grads.dk, segment.first_key + first, count, kv_head, head_dim);
    dv.store(grads.dv, segment.first_key + first, count, kv_head, head_dim);
  } else {
    d_owned.store(grads.dq, segment.first_query + first, count, first_head, head_dim);
  }
}

template <typename Body>
void with_head_size(int64_t head_dim, Body body) {
  if (head_dim <= 64) return body(std::integral_constant<int, 64>{});
  if (head_dim <= 128) return body(std::integral_constant<int, 128>{});
  if (head_dim <= 256) return body(std::integral_constant<int, 256>{});
  refuse("attention heads of size {} cannot run on a GPU, which takes up to 256; set device: cpu",
         head_dim);
}

template <int kDim, typename... Params>
void launch_tiles(Stream stream, void (*kernel)(Params...), int64_t longest, int64_t heads,
                  int64_t segments, const auto&... args) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             sizeof(Tiles<kDim>)),
        "asking for shared memory");
  launch(stream, kernel,
         {{blocks_for(longest, kOwnedRows), blocks_for(heads, 1), blocks_for(segments, 1)},
          kThreads,
          sizeof(Tiles<kDim>)},
         args...);
}

}  // namespace

void tiled_attention(Stream stream, const AttentionArgs& args) {
  const AttentionBounds& bounds = args.bounds;
  clear(stream, args.out);
  with_head_size(args.shape.head_dim, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    launch_tiles<kDim>(stream, forward<kDim>, std::min(bounds.longest_query, args.q.rows),
                       args.shape.heads, bounds.segments, args);
  });
}

void tiled_attention_backward(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                              float* row_dots) {
  const AttentionBounds& bounds = args.bounds;
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv}) clear(stream, gradient);
  launch(stream, find_row_dots, {blocks_for(args.out.rows * args.shape.heads, kWarps), kThreads},
         args, grads.d_out, row_dots);
  with_head_size(args.shape.head_dim, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    launch_tiles<kDim>(stream, backward<kDim, false>, bounds.longest_query, args.shape.heads,
                       bounds.segments, args, grads, row_dots);
    launch_tiles<kDim>(stream, backward<kDim, true>, bounds.longest_key, args.shape.kv_heads,
                       bounds.segments, args, grads, row_dots);
  });
}

}  // namespace shardtune::cuda
