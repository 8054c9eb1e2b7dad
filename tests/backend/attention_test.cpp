#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/kernel_test.h"

namespace shardtune::test {
namespace {

// Probabilities and the result are rounded. The backward pass rounds the scores' gradient too, and
// subtracts a mean that it takes from the rounded result.
constexpr double kForwardUnits = 2;
constexpr double kBackwardUnits = 4;

std::vector<int32_t> offsets_of(const std::vector<int32_t>& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

struct AttentionCase {
  const char* name;
  AttentionShape shape;
  std::vector<int32_t> queries;
  std::vector<int32_t> keys = queries;
  double deviation = 1;
  bool has_exact_bounds = false;

  std::vector<int32_t> key_offsets() const { return offsets_of(keys); }

  // Each segment's pages are scattered, and some belong to none.
  int64_t pages_each() const { return (std::ranges::max(keys) / kPageRows) + 1; }
  std::vector<int32_t> page_table() const {
    std::vector<int32_t> table;
    for (int64_t segment = 0; segment < std::ssize(keys); ++segment) {
      for (int64_t page = pages_each() - 1; page >= 0; --page)
        table.push_back(static_cast<int32_t>((page * std::ssize(keys)) + segment));
    }
    return table;
  }

  // As a bucket has them: rounded up, which leaves rows past the last segment.
  AttentionBounds bounds() const {
    const int32_t longest = std::ranges::max(queries);
    const int64_t rows = offsets_of(queries).back();
    if (has_exact_bounds) return {std::ssize(queries), rows, rows, longest, longest, true};
    return {std::ssize(queries), round_up(rows + 1, 64), round_up(key_offsets().back() + 1, 64),
            longest == 1 ? 1 : round_up(longest, 64), round_up(std::ranges::max(keys), 64)};
  }

  // Three matrices, side by side if a joined linear would have made them.
  std::array<Matrix, 3> make_qkv(Rig& rig, const std::string& label) const {
    const int64_t q_cols = shape.heads * shape.head_dim;
    const int64_t k_cols = shape.kv_heads * shape.head_dim;
    const int64_t rows = shape.cached ? std::ssize(page_table()) * kPageRows : bounds().key_rows;
    const Matrix joined = rig.blank(label, rows, q_cols + (2 * k_cols), 16);
    const bool self = queries == keys && !shape.cached;
    return {
        self ? joined.column_range(0, q_cols) : rig.blank(label, bounds().query_rows, q_cols, 8),
        joined.column_range(q_cols, k_cols), joined.column_range(q_cols + k_cols, k_cols)};
  }

  // Unfilled rows of a cache stay NaN.
  Matrix fill_keys(Rig& rig, const std::string& label, Matrix matrix) const {
    if (!shape.cached) return rig.randomize(label, matrix);
    const Grid values = normal(label, bounds().key_rows, matrix.cols).rounded_to(rig.precision());
    const std::vector<int32_t> starts = key_offsets();
    const std::vector<int32_t> pages = page_table();
    Grid paged(matrix.rows, matrix.cols, NAN);
    for (int64_t s = 0; s < std::ssize(keys); ++s) {
      for (int32_t key = 0; key < keys[s]; ++key) {
        paged.set_block(PageTable{pages.data(), pages_each()}.row_of(s, key), 0,
                        values.block(starts[s] + key, 1, 0, matrix.cols));
      }
    }
    rig.fill(label, matrix, paged);
    rig.note(label, values);
    return matrix;
  }

  // A score's rounding error, which becomes its probability's, grows with its size.
  Matrix output_with_tail(Rig& rig, const std::string& label, Matrix matrix, int64_t used,
                          double units) const {
    rig.zeros("the tail of " + label, matrix.row_range(used, matrix.rows - used));
    return rig.output(label, matrix, {units, Tolerance{}.least * deviation});
  }

  AttentionArgs make_args(Rig& rig) const {
    const auto [q, k, v] = make_qkv(rig, "q, k and v");
    const int64_t used = offsets_of(queries).back();
    AttentionArgs args{.shape = shape,
                       .bounds = bounds(),
                       .query_offsets = rig.upload("query offsets", offsets_of(queries)),
                       .q = rig.randomize("q", q, deviation),
                       .k = fill_keys(rig, "k", k),
                       .v = fill_keys(rig, "v", v)};
    args.key_offsets = rig.upload("key offsets", key_offsets());
    if (shape.cached) args.cache = {rig.upload("pages", page_table()), pages_each()};
    if (shape.bias_reach > 0) {
      args.bias = rig.weights("bias", (2 * shape.bias_reach) + 1, shape.heads).as<float>();
    }
    if (shape.has_sinks) args.sinks = rig.weights("sinks", 1, shape.heads, 3).as<float>();
    const Matrix log_sums = rig.scratch(rig.blank_of(DType::F32, "log sums", q.rows, shape.heads));
    args.log_sums = log_sums.as<float>();
    if (!has_exact_bounds) rig.output("log sums", log_sums.row_range(0, used));
    args.out = output_with_tail(rig, "y", rig.blank("y", q.rows, q.cols, 24), used, kForwardUnits);
    args.workspace =
        rig.workspace(attention_workspace_bytes(rig.backend().target(), shape, bounds(), false));
    return args;
  }

  void launch(Rig& rig) const {
    const AttentionArgs args = make_args(rig);
    rig.backend().prepare_attention(args, nullptr);
    if (shape.cached) {
      rig.launch([&] { rig.backend().attention(args); });
      return;
    }
    const auto [dq, dk, dv] = make_qkv(rig, "gradients");
    const AttentionGrads grads{
        rig.input("d:y", dq.rows, dq.cols, 8),
        output_with_tail(rig, "d:q", dq, offsets_of(queries).back(), kBackwardUnits),
        output_with_tail(rig, "d:k", dk, key_offsets().back(), kBackwardUnits),
        output_with_tail(rig, "d:v", dv, key_offsets().back(), kBackwardUnits)};
    AttentionArgs again = args;
    again.workspace =
        rig.workspace(attention_workspace_bytes(rig.backend().target(), shape, bounds(), true));
    rig.backend().prepare_attention(again, &grads);
    rig.launch([&] {
      rig.backend().attention(args);
      rig.backend().attention_backward(again, grads);
    });
  }

  // Turns one head's products into probabilities, and returns their log sums.
  Grid softmax(Grid& scores, const Grid& bias, double sink_weight) const {
    Grid log_sums(scores.rows(), 1);
    for (int64_t i = 0; i < scores.rows(); ++i) {
      const int64_t p = i + scores.cols() - scores.rows();
      double sum = sink_weight;
      for (int64_t j = 0; j < scores.cols(); ++j) {
        const bool hidden =
            (shape.causal && j > p) || (shape.window > 0 && std::abs(p - j) >= shape.window);
        const int64_t row =
            std::clamp(j - p, -shape.bias_reach, shape.bias_reach) + shape.bias_reach;
        double score = (shape.scale * scores(i, j)) + bias(row, 0);
        if (shape.soft_cap > 0) score = shape.soft_cap * std::tanh(score / shape.soft_cap);
        scores(i, j) = hidden ? 0 : std::exp(score);
        sum += scores(i, j);
      }
      if (sum == 0) continue;
      scores.set_block(i, 0, (1 / sum) * scores.block(i, 1, 0, scores.cols()));
      log_sums(i, 0) = std::log(sum);
    }
    return log_sums;
  }

  Grids define(const Grids& in) const {
    const std::vector<int32_t> query_starts = offsets_of(queries);
    const std::vector<int32_t> key_starts = key_offsets();
    const int64_t dim = shape.head_dim;
    Grid y(bounds().query_rows, shape.heads * dim);
    Grid log_sums(query_starts.back(), shape.heads);
    for (int64_t head = 0; head < shape.heads; ++head) {
      const int64_t kv_column = head / (shape.heads / shape.kv_heads) * dim;
      const Grid bias = shape.bias_reach > 0
                            ? in.at("bias").block(0, (2 * shape.bias_reach) + 1, head, 1)
                            : Grid(1, 1);
      const double sink_weight = shape.has_sinks ? std::exp(in.at("sinks")(0, head)) : 0;
      for (size_t s = 0; s < queries.size(); ++s) {
        Grid p = in.at("q").block(query_starts[s], queries[s], head * dim, dim) *
                 in.at("k").block(key_starts[s], keys[s], kv_column, dim).transposed();
        log_sums.set_block(query_starts[s], head, softmax(p, bias, sink_weight));
        y.set_block(query_starts[s], head * dim,
                    p * in.at("v").block(key_starts[s], keys[s], kv_column, dim));
      }
    }
    if (has_exact_bounds) return {{"y", y}};
    return {{"y", y}, {"log sums", log_sums}};
  }
};

class Attention : public Kernel {
 protected:
  static AttentionMethod method_for(const AttentionShape& shape) {
    Target automatic = backend().target();
    automatic.attention = AttentionMethod::Auto;
    return attention_method(automatic, shape);
  }

  // Under `auto` only cuDNN's cases are new, and under `own` Turing lacks the widest heads.
  static void check_cases(std::vector<AttentionCase> cases) {
    const AttentionMethod wanted = GetParam().attention;
    std::erase_if(cases, [&](const AttentionCase& one) {
      const AttentionMethod method = method_for(one.shape);
      if (!on_gpu() || wanted == AttentionMethod::Tiled) return false;
      return wanted == AttentionMethod::Own ? method == AttentionMethod::Tiled
                                            : method != AttentionMethod::Cudnn;
    });
    if (cases.empty()) GTEST_SKIP() << "cuDNN takes none of these cases on this GPU";
    check_all(cases);
  }
};

INSTANTIATE_TEST_SUITE_P(
    , Attention,
    testing::Values(Target{}, Target{DeviceKind::Cuda, DType::BF16},
                    Target{DeviceKind::Cuda, DType::BF16, 0, AttentionMethod::Own},
                    Target{DeviceKind::Cuda, DType::F16, 0, AttentionMethod::Own},
                    Target{DeviceKind::Cuda, DType::F16, 0, AttentionMethod::Tiled},
                    Target{DeviceKind::Cuda, DType::F32, 0, AttentionMethod::Tiled}),
    testing::PrintToStringParamName());

// A shape is: heads, key heads, head size, scale, causal, window, bias reach, cached, soft cap,
// sinks, prefix.
const AttentionCase kUsual{"causal, shared keys", {6, 2, 64, 0.125F, true}, {1, 70, 0, 300, 2, 0}};

// In fp16 too, which the suite below leaves out for cuDNN: each of its plans takes over a second.
TEST_P(Kernel, AttentionIsRightByTheDefaultMethod) { check_all(std::vector{kUsual}); }

TEST_P(Attention, IsRightOnRaggedBatches) {
  check_cases({
      kUsual,
      {"both ways, heads of 16", {3, 3, 16, 0.25F}, {0, 33, 270, 1}},
      {"cross", {2, 2, 64, 0.125F}, {7, 0, 1, 66}, {270, 0, 20, 3}},
      {"window, heads of 128", {4, 1, 128, 0.09F, true, 37}, {150, 5, 38}},
      {"heads of 100", {2, 2, 100, 0.1F, true}, {67, 12}},
  });
}

TEST_P(Attention, IsRightWhenEverySegmentIsFull) {
  const auto full = [](const char* name, AttentionShape shape, int segments, int32_t length) {
    const std::vector lengths(segments, length);
    return AttentionCase{name, shape, lengths, lengths, 1, true};
  };
  check_cases({
      full("causal, shared keys", {4, 2, 128, 0.09F, true}, 2, 256),
      full("both ways", {3, 3, 64, 0.125F}, 3, 128),
      full("window, heads of 256", {2, 1, 256, 0.06F, true, 37}, 1, 128),
      full("window over several tiles", {2, 1, 128, 0.09F, true, 200}, 2, 512),
      full("heads of 100", {2, 2, 100, 0.1F, true}, 2, 128),
      full("part of a tile", {2, 1, 16, 0.25F, true}, 2, 70),
  });
}

// What cuDNN is either not given, or has no part in.
class OurAttention : public Attention {};
INSTANTIATE_TEST_SUITE_P(
    , OurAttention,
    testing::Values(Target{}, Target{DeviceKind::Cuda, DType::BF16, 0, AttentionMethod::Own},
                    Target{DeviceKind::Cuda, DType::F16, 0, AttentionMethod::Own},
                    Target{DeviceKind::Cuda, DType::F32, 0, AttentionMethod::Tiled}),
    testing::PrintToStringParamName());

TEST_P(OurAttention, TakesEveryHeadSize) {
  check_cases({
      {"8, window of 4", {4, 2, 8, 0.35F, true, 4}, {12, 3, 0}},
      {"96, whole tiles", {2, 1, 96, 0.1F, true}, {128, 256}},
      {"128, both ways", {1, 1, 128, 0.09F}, {257, 127}},
      {"200", {2, 2, 200, 0.07F}, {70, 3}, {33, 140}},
      {"256", {2, 1, 256, 0.06F, true}, {150, 3}},
      {"320", {1, 1, 320, 0.05F, true, 20}, {70}},
      {"512", {2, 1, 512, 0.04F, true}, {90, 17}},
  });
}

TEST_P(OurAttention, SeesOnlyItsWindow) {
  check_cases({
      {"over several tiles", {1, 1, 128, 0.09F, true, 270}, {500}},
      {"both ways", {2, 2, 64, 0.125F, false, 65}, {400, 60, 66}},
      {"of two keys", {2, 1, 16, 0.25F, true, 2}, {140}},
      {"wider than any integer", {1, 1, 16, 0.25F, false, int64_t{1} << 40}, {40}},
  });
}

TEST_P(OurAttention, AdjustsItsScores) {
  check_cases({
      {"bias, both ways", {3, 3, 16, 0.3F, false, 0, 9}, {70, 4, 0, 21}},
      {"bias, causal, shared keys", {4, 2, 64, 0.125F, true, 0, 128}, {290, 9}},
      {"cap", {2, 1, 256, 0.06F, true, 50, 0, false, 1.5F}, {140, 2}},
      {"a cap that hardly bites", {2, 2, 64, 0.125F, false, 0, 0, false, 50}, {130}},
      {"sinks", {4, 2, 64, 0.125F, true, 128, 0, false, 0, true}, {200, 1, 0, 9}},
      {"sinks and no keys", {2, 2, 16, 0.25F, false, 0, 0, false, 0, true}, {3, 5}, {0, 2}},
      {"scores that would overflow", {2, 2, 16, 1}, {300}, {300}, 6},
  });
}

TEST_P(OurAttention, TakesQueriesThatFollowAPrefix) {
  constexpr auto kFollowing = [](AttentionShape shape) {
    shape.has_prefix = true;
    return shape;
  };
  check_cases({
      {"causal", kFollowing({4, 2, 128, 0.09F, true}), {140, 1, 30, 0}, {333, 70, 30, 9}},
      {"window", kFollowing({2, 1, 64, 0.125F, true, 40}), {70, 3}, {400, 20}},
      {"bias", kFollowing({2, 2, 64, 0.125F, true, 0, 20}), {40}, {100}},
      {"keys that no query meets", {2, 1, 24, 0.2F}, {0, 9}, {6, 40}},
      {"queries that meet no key", {2, 1, 24, 0.2F}, {150, 9}, {0, 40}},
  });
}

TEST_P(OurAttention, ReadsOnlyTheFilledRowsOfACache) {
  check_cases({
      {"prompt, window", {4, 2, 16, 0.25F, true, 4, 0, true}, {70, 3}, {70, 12}},
      {"bias", {2, 2, 16, 0.25F, true, 0, 5, true}, {1, 2}, {20, 2}},
      {"cross", {2, 2, 16, 0.25F, false, 0, 0, true}, {1, 3}, {40, 2}},
      {"heads of 100", {2, 2, 100, 0.1F, true, 0, 0, true}, {1, 3}, {40, 3}},
  });
}

TEST_P(OurAttention, DecodesOneQueryInEachSegment) {
  std::vector<int32_t> many(on_gpu() ? 700 : 20);
  for (size_t i = 0; i < many.size(); ++i) many[i] = static_cast<int32_t>(1 + (i * 7 % 40));
  check_cases({
      {"split keys", {4, 2, 64, 0.125F, true, 0, 0, true}, {1, 0, 1, 1, 1}, {300, 7, 1, 33, 0}},
      {"long", {4, 1, 128, 0.09F, true, 0, 0, true}, {1}, {4200}},
      {"too many to split", {2, 2, 8, 0.35F, true, 0, 0, true}, std::vector(many.size(), 1), many},
      {"window, sinks", {8, 1, 64, 0.125F, true, 37, 0, true, 0, true}, {1, 1, 1}, {150, 5, 0}},
      {"cap, heads of 256", {2, 1, 256, 0.06F, true, 0, 0, true, 1.5F}, {1, 1}, {70, 16}},
      {"bias", {3, 3, 16, 0.25F, true, 0, 5, true}, {1, 1}, {90, 2}},
      {"cross, a group of 20", {40, 2, 96, 0.1F, false, 0, 0, true}, {1, 1}, {40, 130}},
      {"heads of 100", {2, 2, 100, 0.1F, true, 0, 0, true}, {1, 1}, {40, 3}},
      {"heads of 512", {2, 1, 512, 0.04F, true, 0, 0, true}, {1, 1}, {40, 3}},
  });
}

// Enough keys to fill the largest card, so that one block sums all the heads that share them.
TEST_P(OurAttention, TakesThousandsOfSegments) {
  std::vector<int32_t> lengths(3000);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<int32_t>(i * 7 % 23);
  if (!on_gpu()) lengths.resize(50);
  check_cases({{"short rows", {3, 1, 8, 0.35F, true}, lengths}});
}

TEST_P(Attention, OnAnEmptyBatchGivesZeros) {
  // The bounds of an earlier case, so that its plans serve again.
  const AttentionCase& like = kUsual;
  Rig rig(backend(), dtype());
  AttentionArgs args = like.make_args(rig);
  args.query_offsets = args.key_offsets = rig.upload("offsets", std::vector<int32_t>(7));
  const auto [dq, dk, dv] = like.make_qkv(rig, "gradients");
  const AttentionGrads grads{rig.input("d:y", dq.rows, dq.cols, 8), dq, dk, dv};
  for (const Matrix& matrix : {args.out, dq, dk, dv}) rig.zeros("an output", matrix);
  backend().attention(args);
  args.workspace =
      rig.workspace(attention_workspace_bytes(backend().target(), args.shape, args.bounds, true));
  backend().attention_backward(args, grads);
  rig.finish();
  for (const std::string& fault : rig.faults()) report("empty batch", fault);
}

}  // namespace
}  // namespace shardtune::test
