// Attention for a step of decoding, where each segment has one query and reading the cache is all
// the work. The rows of a tile of scores are the heads that share a head of keys, so each key is
// read once. A block is one warp, which streams its split of a segment's pages. A second kernel
// merges the splits by their log sums. Both read the offsets and the table of pages while the
// kernel before them still runs, since only the host writes those.

#include "backend/cuda/attention/segment.cuh"
#include "backend/cuda/attention/softmax.cuh"

namespace shardtune::cuda {
namespace flash {
namespace {

constexpr int kHeads = kHeadsInAOneQueryBlock;
constexpr int kBlocksAtOnce = 10;  // on a multiprocessor
constexpr int kMergeThreads = 64;
constexpr int kSplitsAtOnce = 8;

struct Step {
  AttentionArgs args;
  ScoreRule rule;
  int group;  // the query heads that share a head of keys
  int splits;
  float* outs;      // [segments, heads, splits, head_dim]
  float* log_sums;  // [segments, heads, splits]

  __device__ int64_t first_split(int segment, int head) const {
    return (segment * args.shape.heads + head) * splits;
  }
};

// How the pages that a segment's query sees are dealt to splits. The last splits may get none.
struct Pages {
  int first_key;
  int first;
  int end;
  int each;

  __device__ Pages(const Step& step, const Segment& segment)
      : first_key(max(0, segment.keys - 1 - step.rule.band.behind)),
        first(first_key / kPageRows),
        end(segment.queries > 0 ? (segment.keys + kPageRows - 1) / kPageRows : first),
        each(max(1, (end - first + step.splits - 1) / step.splits)) {}

  __device__ int busy_splits() const { return (end - first + each - 1) / each; }
};

template <typename T, int kDim>
__device__ void attend_to_split(const Step& step) {
  __shared__ TileBytes<kHeads, kDim> q;
  __shared__ TileBytes<kPageRows, kDim> k[2];
  __shared__ TileBytes<kPageRows, kDim> v[2];
  const AttentionArgs& args = step.args;
  const int index = blockIdx.z;
  const Segment segment(args, index);
  const Pages pages(step, segment);
  if (blockIdx.y >= pages.busy_splits()) return await_previous_kernel();
  const int first = pages.first + blockIdx.y * pages.each;
  const int end = min(pages.end, first + pages.each);
  const int head_dim = static_cast<int>(args.shape.head_dim);
  const int kv_head = blockIdx.x % args.shape.kv_heads;
  const int place_in_group = blockIdx.x / args.shape.kv_heads * kHeads;
  const int first_head = kv_head * step.group + place_in_group;

  Fetch<kHeads, kDim, kWarp> fetch_k;
  Fetch<kHeads, kDim, kWarp> fetch_v;
  Rows<T> heads(args.q, segment.first_query, step.group - place_in_group, first_head, head_dim);
  heads.stride = head_dim;
  // A page's place is asked for a turn ahead of its rows.
  const auto row_of = [&](int page) {
    return static_cast<int>(args.cache.row_of(index, min(page, end - 1) * kPageRows));
  };
  int next_row = row_of(first);
  const auto request = [&](int page) {
    const int count = segment.keys - page * kPageRows;
    fetch_k.start(Rows<T>(args.k, next_row, count, kv_head, head_dim), k[page % 2]);
    fetch_v.start(Rows<T>(args.v, next_row, count, kv_head, head_dim), v[page % 2]);
    next_row = row_of(page + 1);
  };
  await_previous_kernel();
  copy_tile<kWarp>(heads, q);
  request(first);

  RunningSoftmax<kHeads> softmax(nullptr);
  Sums<kHeads, kDim> out{};
  const ScoreRule& rule = step.rule;
  for (int page = first; page < end; ++page) {
    fetch_k.finish(k[page % 2]);
    fetch_v.finish(v[page % 2]);
    __syncthreads();
    if (page + 1 < end) request(page + 1);
    Sums<kHeads, kPageRows> scores;
    multiply_rows<T>(scores, Place(q), Place(k[page % 2]));
    scores.for_each([&](float& score, int r, int c) {
      const int key = page * kPageRows + 2 * lane_pair() + scores.col_of(c);
      if (rule.cap != 0) score = rule.capped(score);
      if (rule.reach != 0) {
        const int head = first_head + min(lane_group() + scores.row_of(r), heads.count - 1);
        const int distance = max(-rule.reach, min(0, key + 1 - segment.keys));
        score += args.bias[(distance + rule.reach) * args.shape.heads + head] / args.shape.scale;
      }
      if (key < pages.first_key || key >= segment.keys) score = -INFINITY;
    });
    add_weighted_rows<T>(out, softmax.template weigh<T>(rule, scores, out), Place(v[page % 2]));
  }

#pragma unroll
  for (int r = 0; r < out.kLaneRows; ++r) {
    const auto [factor, log_sum] = softmax.finish(r);
    const int row = lane_group() + out.row_of(r);
    if (row >= heads.count) continue;
    const int64_t split = step.first_split(index, first_head + row) + blockIdx.y;
    if (lane_pair() == 0) step.log_sums[split] = log_sum;
#pragma unroll
    for (int c = 0; c < out.kLaneCols; c += 2) {
      const int col = 2 * lane_pair() + out.col_of(c);
      if (col < head_dim) {
        reinterpret_cast<float2&>(step.outs[split * head_dim + col]) = {out(r, c) * factor,
                                                                        out(r, c + 1) * factor};
      }
    }
  }
}

// The grid is heads of keys (times the blocks that a group takes) by splits by segments.
template <typename T, int kDim>
__global__ __launch_bounds__(kWarp) void attend(const __grid_constant__ Step step) {
  if constexpr (kHasTensorCoresFor<T>) {
    attend_to_split<T, kDim>(step);
  } else {
    __trap();
  }
}

// The grid is columns by segments, and a thread takes a vector.
template <typename T>
__global__ __launch_bounds__(kMergeThreads) void merge_splits(const __grid_constant__ Step step) {
  const AttentionArgs& args = step.args;
  const int head_dim = static_cast<int>(args.shape.head_dim);
  const int col = static_cast<int>(thread_index()) * kVector;
  const int head = col / head_dim;
  const Segment segment(args, blockIdx.y);
  const int count = Pages(step, segment).busy_splits();
  const int queries = args.query_offsets[args.bounds.segments];
  await_previous_kernel();
  clear_rows_from(args.out, queries, blockIdx.y * gridDim.x + blockIdx.x, gridDim.x * gridDim.y);
  if (segment.queries == 0 || head >= args.shape.heads) return;

  const int64_t first = step.first_split(blockIdx.y, head);
  float peak = args.sinks != nullptr ? args.sinks[head] : -1e30F;
  float total = args.sinks != nullptr ? 1 : 0;
  Floats8 sum{};
  for (int done = 0; done < count; done += kSplitsAtOnce) {
    float log_sums[kSplitsAtOnce];
    Floats8 outs[kSplitsAtOnce];
#pragma unroll
    for (int i = 0; i < kSplitsAtOnce; ++i) {
      const int64_t split = first + done + i;
      const bool is_there = done + i < count;
      log_sums[i] = is_there ? step.log_sums[split] : -INFINITY;
      outs[i] = is_there ? load8(step.outs + split * head_dim + col % head_dim) : Floats8{};
    }
    const float old_peak = peak;
#pragma unroll
    for (const float log_sum : log_sums) peak = fmaxf(peak, log_sum);
    const float fade = __expf(old_peak - peak);
    total *= fade;
#pragma unroll
    for (float& x : sum.at) x *= fade;
#pragma unroll
    for (int i = 0; i < kSplitsAtOnce; ++i) {
      const float weight = __expf(log_sums[i] - peak);
      total += weight;
#pragma unroll
      for (int c = 0; c < kVector; ++c) sum.at[c] += weight * outs[i].at[c];
    }
  }
  const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
  for (float& x : sum.at) x *= factor;
  store8(element<T>(args.out, segment.first_query, col), sum);
  if (args.log_sums != nullptr && col % head_dim == 0) {
    args.log_sums[segment.first_query * args.shape.heads + head] =
        total == 0 ? 0 : peak + __logf(total);
  }
}

}  // namespace
}  // namespace flash

void attend_with_one_query(Stream stream, const AttentionArgs& args,
                           const AttentionScratch& scratch) {
  using namespace flash;
  const AttentionShape& shape = args.shape;
  const int64_t segments = args.bounds.segments;
  if (segments == 0) return;
  for (const Matrix& matrix : {args.q, args.k, args.v, args.out})
    ST_ASSERT(is_whole_vectors(matrix));
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t across = shape.kv_heads * ceil_div(group, kHeads);
  const int64_t places =
      std::min<int64_t>(kMostKeySplitBlocks, current_card().multiprocessors * kBlocksAtOnce);
  const int64_t splits = std::clamp<int64_t>(places / (across * segments), 1,
                                             most_key_splits(args.bounds.longest_key));
  const int64_t entries = segments * shape.heads * splits;
  ST_ASSERT(entries * (shape.head_dim + 1) * size_of(DType::F32) <= scratch.splits.bytes);
  auto* outs = reinterpret_cast<float*>(scratch.splits.data);
  const Step step{args,
                  rule_of(shape, Owns::Queries, nullptr),
                  static_cast<int>(group),
                  static_cast<int>(splits),
                  outs,
                  outs + entries * shape.head_dim};

  with_half_type(args.q.dtype, [&]<typename T>(T) {
    const auto kernel = shape.head_dim <= 64    ? attend<T, 64>
                        : shape.head_dim <= 128 ? attend<T, 128>
                                                : attend<T, kWidestOneQueryHead>;
    launch(stream, kernel, {dim3(across, splits, segments), kWarp}, step);
    const unsigned across_cols = blocks_for(shape.heads * shape.head_dim, kMergeThreads * kVector);
    launch(stream, merge_splits<T>, {dim3(across_cols, segments), kMergeThreads}, step);
  });
}

}  // namespace shardtune::cuda
