#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backend/check/trial.h"

namespace shardtune {
namespace {

// Segments that end inside tiles, an empty one, and rows to spare after the last.
const std::vector<int32_t> kOffsets = {0, 70, 70, 73, 204};
const std::vector<int32_t> kOffsetsWithPrefixes = {0, 90, 95, 98, 250};
const std::vector<int32_t> kOneQueryEach = {0, 1, 1, 2, 3};
constexpr int64_t kPagesEach = 10;
constexpr AttentionBounds kBounds{4, 256, 256, 256, 256};
const std::vector<int32_t> kFullOffsets = {0, 128, 256};
constexpr AttentionBounds kFullBounds{2, 256, 256, 128, 128, true};

// The same kind of attention, small enough for the CPU, with a window and a cap that bite.
AttentionShape shrunk(AttentionShape shape) {
  const int64_t group = std::min<int64_t>(shape.heads / shape.kv_heads, 2);
  shape.kv_heads = std::min<int64_t>(shape.kv_heads, 2);
  shape.heads = group * shape.kv_heads;
  if (shape.window > 0) shape.window = 50;
  if (shape.soft_cap > 0) shape.soft_cap = 2;
  return shape;
}

std::vector<int32_t> scattered_pages() {
  std::vector<int32_t> pages(kBounds.segments * kPagesEach);
  for (int32_t entry = 0; int32_t & page : pages)
    page = static_cast<int32_t>(7 * entry++ % (kBounds.key_rows / kPageRows));
  return pages;
}

void run(Trial& trial, const AttentionShape& shape, const AttentionBounds& bounds, bool backward) {
  Backend& backend = trial.backend();
  const int64_t rows = bounds.query_rows;
  const int64_t q_cols = shape.heads * shape.head_dim;
  const int64_t k_cols = shape.kv_heads * shape.head_dim;
  // Scores of about 1, and the wide rows that a joined linear leaves.
  const float deviation = 1 / (shape.scale * std::sqrt(static_cast<float>(shape.head_dim)));
  const auto input = [&](int64_t cols, float size) { return trial.input(rows, cols, size, 8); };
  const bool has_more_keys = shape.has_prefix || shape.cached;
  const std::vector<int32_t>& offsets = bounds.are_exact ? kFullOffsets : kOffsets;
  AttentionArgs args{.shape = shape,
                     .bounds = bounds,
                     .query_offsets = trial.upload(offsets),
                     .key_offsets = trial.upload(has_more_keys ? kOffsetsWithPrefixes : offsets),
                     .bias = trial.floats(2 * shape.bias_reach + 1, shape.heads).as<float>(),
                     .sinks = shape.has_sinks ? trial.floats(1, shape.heads).as<float>() : nullptr,
                     .q = input(q_cols, deviation),
                     .k = input(k_cols, 1),
                     .v = input(k_cols, 1),
                     .out = trial.output(rows, q_cols),
                     .log_sums = trial.floats(rows, shape.heads).as<float>(),
                     .workspace = trial.workspace(
                         attention_workspace_bytes(backend.target(), shape, bounds, backward))};
  const AttentionGrads grads{input(q_cols, 1), trial.output(rows, q_cols),
                             trial.output(rows, k_cols), trial.output(rows, k_cols)};
  if (shape.cached) args.cache = {trial.upload(scattered_pages()), kPagesEach};
  backend.prepare_attention(args, nullptr);
  if (backward) backend.prepare_attention(args, &grads);

  backend.attention(args);
  trial.keep(args.out);
  if (shape.cached) {
    args.query_offsets = trial.upload(kOneQueryEach);
    args.bounds.longest_query = 1;
    backend.attention(args);
    trial.keep(args.out);
  }
  if (!backward) return;
  backend.attention_backward(args, grads);
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv}) trial.keep(gradient);
}

std::string name_of(const AttentionShape& shape, AttentionMethod method) {
  std::string name = fmt::format("attention by {}, heads of {}", describe(method), shape.head_dim);
  for (const auto& [is_there, word] : {std::pair{shape.causal, "causal"},
                                       {shape.kv_heads < shape.heads, "grouped"},
                                       {shape.window > 0, "window"},
                                       {shape.bias_reach > 0, "bias"},
                                       {shape.soft_cap > 0, "cap"},
                                       {shape.has_sinks, "sinks"},
                                       {shape.has_prefix, "prefix"},
                                       {shape.cached, "cached"}}) {
    if (is_there) name += fmt::format(", {}", word);
  }
  return name;
}

}  // namespace

KernelCheck check_attention(Backend& backend, const AttentionShape& shape, bool backward,
                            bool full_segments) {
  const AttentionMethod method = attention_method(backend.target(), shape);
  return compare_with_cpu(backend, name_of(shape, method), [&](Trial& trial) {
    run(trial, shrunk(shape), kBounds, backward);
    if (full_segments && method == AttentionMethod::Cudnn)
      run(trial, shrunk(shape), kFullBounds, backward);
  });
}

}  // namespace shardtune
