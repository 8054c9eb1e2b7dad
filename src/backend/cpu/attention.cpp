// Attention on ragged batches, a tile of scores at a time, so that its memory does not grow with
// the square of the length. The forward pass keeps a running softmax; the backward pass rebuilds
// each tile of probabilities p from the saved log sums:
//   dv += p^T d_out,  ds = p * (d_out v^T - sum(d_out * out)),  dq += ds k,  dk += ds^T q

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/carver.h"
#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"
#include "backend/cpu/workspace.h"

namespace shardtune::cpu {
namespace {

using PerQuery = std::array<float, Tile::kRows>;

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

// One head of one segment.
class Head {
 public:
  Head(const AttentionArgs& args, int64_t segment, int64_t head)
      : args_(args),
        head_(head),
        queries_{args.query_offsets[segment], args.query_offsets[segment + 1]},
        keys_{args.key_offsets[segment], args.key_offsets[segment + 1]},
        q_(of_queries(view(args.q))),
        k_(of_keys(view(args.k), head / (args.shape.heads / args.shape.kv_heads))),
        v_(of_keys(view(args.v), head / (args.shape.heads / args.shape.kv_heads))),
        out_(of_queries(view(args.out))) {}

  void forward() const {
    for (int64_t first = 0; first < q_.rows; first += Tile::kRows) {
      forward_band({first, std::min(first + Tile::kRows, q_.rows)});
    }
  }

  // dk and dv have columns for every query head.
  void backward(View d_out, View dq, View dk, View dv) const {
    const Grads grads{of_queries(d_out), of_queries(dq), of_keys(dk, head_), of_keys(dv, head_)};
    for (const View& grad : {grads.dq, grads.dk, grads.dv}) clear(grad);
    for (int64_t first = 0; first < q_.rows; first += Tile::kRows) {
      backward_band({first, std::min(first + Tile::kRows, q_.rows)}, grads);
    }
  }

 private:
  struct Grads {
    View d_out, dq, dk, dv;
  };

  static View rows(View all, Range range) { return all.row_range(range.first, range.size()); }
  View of_queries(View all) const {
    return rows(all, queries_).column_range(head_ * args_.shape.head_dim, args_.shape.head_dim);
  }
  View of_keys(View all, int64_t head) const {
    return rows(all, keys_).column_range(head * args_.shape.head_dim, args_.shape.head_dim);
  }
  float& log_sum(int64_t query) const {
    return args_.log_sums[((queries_.first + query) * args_.shape.heads) + head_];
  }
  int64_t position(int64_t query) const { return query + keys_.size() - queries_.size(); }

  // Those of `keys` that a query sees.
  Range seen(int64_t query, Range keys) const {
    const int64_t next = position(query) + 1;
    const int64_t window = args_.shape.window;
    const int64_t first = window > 0 ? next - window : keys.first;
    const int64_t end = args_.shape.causal ? next : window > 0 ? next - 1 + window : keys.end;
    return {std::clamp(first, keys.first, keys.end), std::clamp(end, keys.first, keys.end)};
  }

  // Calls visit(keys, scores) for each tile in which the queries of `band` see anything.
  template <typename Visit>
  void for_each_tile(Range band, Visit visit) const {
    Tile tile;
    const Range all{0, k_.rows};
    const int64_t end = seen(band.end - 1, all).end;
    for (int64_t first = seen(band.first, all).first; first < end; first += Tile::kCols) {
      const Range keys{first, std::min(first + Tile::kCols, end)};
      const View scores = tile.corner(band.size(), keys.size());
      multiply(plain(rows(q_, band)), transposed(rows(k_, keys)), Store::Overwrite, scores,
               args_.shape.scale);
      if (args_.shape.bias_reach > 0) add_bias(band, keys, scores);
      if (args_.shape.soft_cap > 0) cap(scores);
      visit(keys, scores);
    }
  }

  void add_bias(Range band, Range keys, View scores) const {
    const int64_t reach = args_.shape.bias_reach;
    for (int64_t i = 0; i < scores.rows; ++i) {
      const int64_t start = keys.first - position(band.first + i);
      for (int64_t j = 0; j < scores.cols; ++j) {
        const int64_t row = std::clamp(start + j, -reach, reach) + reach;
        scores[i][j] += args_.bias[(row * args_.shape.heads) + head_];
      }
    }
  }

  void cap(View scores) const {
    const float most = args_.shape.soft_cap;
    for (int64_t i = 0; i < scores.rows; ++i) {
      for (int64_t j = 0; j < scores.cols; ++j)
        scores[i][j] = most * std::tanh(scores[i][j] / most);
    }
  }

  // Zeroes the scores that a query does not see, and returns the others as a row.
  View mask(int64_t query, Range keys, float* scores) const {
    const Range kept = seen(query, keys);
    std::fill(scores, scores + (kept.first - keys.first), 0.0F);
    std::fill(scores + (kept.end - keys.first), scores + keys.size(), 0.0F);
    return contiguous(scores + (kept.first - keys.first), 1, kept.size());
  }

  void forward_band(Range band) const {
    const View out = rows(out_, band);
    clear(out);
    PerQuery peaks;
    PerQuery sums;
    const bool has_sink = args_.sinks != nullptr;
    peaks.fill(has_sink ? args_.sinks[head_] : std::numeric_limits<float>::lowest());
    sums.fill(has_sink ? 1 : 0);
    for_each_tile(band, [&](Range keys, View scores) {
      for (int64_t i = 0; i < scores.rows; ++i) {
        const View kept = mask(band.first + i, keys, scores[i]);
        const float peak = std::max(peaks[i], largest(kept.data, kept.cols));
        if (peak > peaks[i] && sums[i] > 0) {
          const float shrink = fast_exp(peaks[i] - peak);
          sums[i] *= shrink;
          scale_and_add(out[i], shrink, nullptr, out[i], out.cols);
        }
        peaks[i] = peak;
        sums[i] += exponentiate(kept.data, peak, kept.cols);
      }
      multiply(plain(scores), plain(rows(v_, keys)), Store::Add, out);
    });
    for (int64_t i = 0; i < out.rows; ++i) {
      const bool blind = sums[i] == 0;
      if (!blind) scale_and_add(out[i], 1 / sums[i], nullptr, out[i], out.cols);
      if (args_.log_sums != nullptr)
        log_sum(band.first + i) = blind ? 0 : peaks[i] + std::log(sums[i]);
    }
  }

  ST_VECTORIZED static void softmax_backward(const float* p, float mean, float* dp, int64_t count) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) dp[j] = p[j] * (dp[j] - mean);
  }

  // Multiplies by the cap's slope at the capped scores. The mean goes first, since it has no slope.
  void cap_backward(const float* scores, float mean, float* dp, int64_t count) const {
    for (int64_t j = 0; j < count; ++j) {
      const float share = scores[j] / args_.shape.soft_cap;
      dp[j] = (dp[j] - mean) * (1 - (share * share));
    }
  }

  void backward_band(Range band, const Grads& grads) const {
    const View d_out = rows(grads.d_out, band);
    PerQuery means;
    for (int64_t i = 0; i < d_out.rows; ++i) {
      means[i] = dot(d_out[i], out_[band.first + i], d_out.cols);
    }
    Tile tile;
    for_each_tile(band, [&](Range keys, View p) {
      const View ds = tile.corner(p.rows, p.cols);
      multiply(plain(d_out), transposed(rows(v_, keys)), Store::Overwrite, ds);
      for (int64_t i = 0; i < p.rows; ++i) {
        const View kept = mask(band.first + i, keys, p[i]);
        const bool is_capped = args_.shape.soft_cap > 0;
        if (is_capped) cap_backward(p[i], means[i], ds[i], p.cols);
        exponentiate(kept.data, log_sum(band.first + i), kept.cols);
        softmax_backward(p[i], is_capped ? 0 : means[i], ds[i], p.cols);
      }
      const float scale = args_.shape.scale;
      multiply(transposed(p), plain(d_out), Store::Add, rows(grads.dv, keys));
      multiply(plain(ds), plain(rows(k_, keys)), Store::Add, rows(grads.dq, band), scale);
      multiply(transposed(ds), plain(rows(q_, band)), Store::Add, rows(grads.dk, keys), scale);
    });
  }

  const AttentionArgs& args_;
  int64_t head_;
  Range queries_;
  Range keys_;
  View q_, k_, v_, out_;
};

void for_each_head(const AttentionArgs& args, const std::function<void(const Head&)>& visit) {
  const int64_t segments = args.bounds.segments;
  const int64_t heads = args.shape.heads;
  if (segments == 0) return;
  const int64_t work = ceil_div(args.query_offsets[segments], segments) *
                       ceil_div(args.key_offsets[segments], segments) *
                       ceil_div(args.shape.head_dim, 8);
  parallel_for(segments * heads, work, [&](int64_t i) { visit(Head(args, i / heads, i % heads)); });
}

void clear_from(View matrix, int64_t row) { clear(matrix.row_range(row, matrix.rows - row)); }

// Adds up the query heads that share each head of `out`.
void sum_groups(View per_head, const AttentionShape& shape, View out) {
  const int64_t group = shape.heads / shape.kv_heads;
  parallel_for(per_head.rows, per_head.cols, [&](int64_t row) {
    for (int64_t head = 0; head < shape.heads; ++head) {
      float* sum = out[row] + (head / group * shape.head_dim);
      scale_and_add(per_head[row] + (head * shape.head_dim), 1, head % group == 0 ? nullptr : sum,
                    sum, shape.head_dim);
    }
  });
}

// The same call, with the cached keys and values copied to the workspace.
AttentionArgs without_pages(AttentionArgs args) {
  Carver carver(args.workspace);
  for (Matrix* cached : {&args.k, &args.v}) {
    const Matrix copy =
        carver.take_matrix(DType::F32, args.bounds.key_rows, cached->cols, cached->cols);
    parallel_for(args.bounds.segments, args.bounds.longest_key * copy.cols, [&](int64_t segment) {
      const int32_t first = args.key_offsets[segment];
      for (int32_t key = 0; first + key < args.key_offsets[segment + 1]; ++key) {
        std::copy_n(view(*cached)[args.cache.row_of(segment, key)], copy.cols,
                    view(copy)[first + key]);
      }
    });
    *cached = copy;
  }
  return args;
}

}  // namespace

// Query heads that share keys run on different threads, so each needs its own dk and dv.
int64_t attention_workspace_bytes(const AttentionShape& shape, const AttentionBounds& bounds,
                                  bool backward) {
  if (shape.cached) {
    const int64_t floats = bounds.key_rows * shape.kv_heads * shape.head_dim;
    return 2 * round_up(floats * size_of(DType::F32), kBufferAlignment);
  }
  if (!backward || shape.heads == shape.kv_heads) return 0;
  return 2 * bounds.key_rows * shape.heads * shape.head_dim * size_of(DType::F32);
}

void CpuKernels::attention(const AttentionArgs& args) {
  for_each_head(args.shape.cached ? without_pages(args) : args,
                [](const Head& head) { head.forward(); });
  const int64_t used = args.query_offsets[args.bounds.segments];
  clear_from(view(args.out), used);
  if (args.log_sums != nullptr) {
    clear_from(contiguous(args.log_sums, args.out.rows, args.shape.heads), used);
  }
}

void CpuKernels::attention_backward(const AttentionArgs& args, const AttentionGrads& grads) {
  const AttentionShape& shape = args.shape;
  ST_ASSERT(!shape.cached);
  ST_ASSERT(args.workspace.bytes >= cpu::attention_workspace_bytes(shape, args.bounds, true));
  const int64_t keys = args.key_offsets[args.bounds.segments];
  const bool grouped = shape.heads != shape.kv_heads;
  const View d_out = view(grads.d_out);
  const View dq = view(grads.dq);
  const View scratch = contiguous(reinterpret_cast<float*>(args.workspace.data), 2 * keys, dq.cols);
  const View dk = grouped ? scratch.row_range(0, keys) : view(grads.dk);
  const View dv = grouped ? scratch.row_range(keys, keys) : view(grads.dv);

  for_each_head(args, [&](const Head& head) { head.backward(d_out, dq, dk, dv); });
  if (grouped) {
    sum_groups(dk, shape, view(grads.dk));
    sum_groups(dv, shape, view(grads.dv));
  }
  clear_from(dq, args.query_offsets[args.bounds.segments]);
  clear_from(view(grads.dk), keys);
  clear_from(view(grads.dv), keys);
}

}  // namespace shardtune::cpu
