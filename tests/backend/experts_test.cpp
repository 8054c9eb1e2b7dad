// The kernels of a mixture of experts.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/kernel_test.h"
#include "backend/parts.h"

namespace shardtune::test {
namespace {

// With over two experts to spare, expert 1 gets every token and expert 2 none.
struct Router {
  int64_t tokens;
  int64_t choices;
  int64_t experts;

  int64_t rows() const { return tokens * choices; }

  // Whole numbers, so that there are ties and no precision rounds them.
  Grid logits() const {
    const std::vector<int32_t> drawn = integers_below(7, tokens * experts, "logits");
    return Grid::of(tokens, experts, [&](int64_t token, int64_t expert) {
      if (experts > choices + 2 && (expert == 1 || expert == 2)) return expert == 1 ? 4 : -4;
      return drawn[token * experts + expert] - 3;
    });
  }

  std::vector<int32_t> integers() const {
    std::vector<int32_t> data(Routes{tokens, choices, experts}.integers());
    const Routes routes = in(data.data());
    const Grid scores = logits();
    std::vector<int32_t> order(experts);
    for (int64_t token = 0; token < tokens; ++token) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int32_t expert) { return -scores(token, expert); });
      std::copy_n(order.begin(), choices, routes.expert_of_choice() + token * choices);
    }
    int32_t row = 0;
    for (int32_t expert = 0; expert < experts; ++expert) {
      for (int64_t choice = 0; choice < rows(); ++choice) {
        if (routes.expert_of_choice()[choice] != expert) continue;
        routes.token_of_row()[row] = static_cast<int32_t>(choice / choices);
        routes.row_of_choice()[choice] = row++;
      }
      routes.offsets()[expert + 1] = row;
    }
    return data;
  }

  Routes in(int32_t* data) const { return {tokens, choices, experts, data}; }
  Routes upload(Rig& rig) const { return in(rig.upload("routes", integers())); }

  void for_each_choice(
      const std::function<void(int64_t token, int64_t expert, int64_t row)>& visit) const {
    std::vector<int32_t> data = integers();
    const Routes routes = in(data.data());
    for (int64_t choice = 0; choice < rows(); ++choice)
      visit(choice / choices, routes.expert_of_choice()[choice], routes.row_of_choice()[choice]);
  }
};

TEST_P(Kernel, RoutesTakeTheLargestLogitsAndSortRowsByExpertAndToken) {
  for (const Router& router : {Router{1, 1, 1}, {3, 8, 8}, {37, 2, 8}, {1100, 8, 136}}) {
    const std::vector<int32_t> expected = router.integers();
    const auto launch = [&](Rig& rig) {
      const Matrix logits = rig.fill(
          "logits", rig.blank("logits", router.tokens, router.experts, 8), router.logits());
      const Matrix routes =
          rig.output("routes", rig.blank_of(DType::I32, "routes", 1, std::ssize(expected)), kExact);
      rig.launch([&] { rig.backend().route(logits, router.in(routes.as<int32_t>())); });
    };
    check(fmt::format("{} tokens", router.tokens), launch, [&](const Grids&) -> Grids {
      return {{"routes",
               Grid::of(1, std::ssize(expected), [&](int64_t, int64_t i) { return expected[i]; })}};
    });
  }
}

TEST_P(Kernel, LogitsThatAreNotNumbersStillGiveEachTokenDistinctExperts) {
  const Router router{1, 8, 8};
  Rig rig(backend(), dtype());
  const Matrix routes = rig.blank_of(DType::I32, "routes", 1, std::ssize(router.integers()));
  backend().route(rig.fill("logits", rig.blank("logits", 1, 8), Grid(1, 8, NAN)),
                  router.in(rig.output("routes", routes).as<int32_t>()));
  const Grid found = rig.finish()[0].values;
  for (int64_t choice = 0; choice < 8; ++choice) EXPECT_EQ(found(0, choice), choice);
}

struct WeighCase {
  const char* name;
  Weighing kind;
  Router router;

  void launch(Rig& rig) const {
    const auto [tokens, choices, experts] = router;
    const WeighArgs forward{
        kind, router.upload(rig),
        rig.fill("logits", rig.blank("logits", tokens, experts, 8), router.logits()),
        rig.output("weights", rig.blank("weights", tokens, experts))};
    rig.launch([&] { rig.backend().weigh_experts(forward); });
    if (kind == Weighing::Counts) return;
    WeighArgs backward = forward;
    backward.weights = rig.input("d:weights", tokens, experts);
    const Matrix d_logits = rig.output("d:logits", rig.blank("d:logits", tokens, experts));
    rig.launch([&] { rig.backend().weigh_experts_backward(backward, d_logits); });
  }

  Grids define(const Grids& in) const {
    Grid chosen(router.tokens, router.experts);
    router.for_each_choice(
        [&](int64_t token, int64_t expert, int64_t) { chosen(token, expert) = 1; });
    if (kind == Weighing::Counts) return {{"weights", chosen}};
    const Grid terms = Grid::of(router.tokens, router.experts, [&](int64_t token, int64_t expert) {
      return std::exp(in.at("logits")(token, expert)) *
             (kind == Weighing::AmongChosen ? chosen(token, expert) : 1);
    });
    const Grid sums = terms * Grid(router.experts, 1, 1);
    return {{"weights", Grid::of(router.tokens, router.experts, [&](int64_t token, int64_t expert) {
               return terms(token, expert) / sums(token, 0) *
                      (kind == Weighing::Everything ? 1 : chosen(token, expert));
             })}};
  }
};

TEST_P(Kernel, ExpertsAreWeighedByASoftmax) {
  check_all<WeighCase>({{"among the chosen", Weighing::AmongChosen, {37, 4, 72}},
                        {"among all", Weighing::AmongAll, {37, 2, 8}},
                        {"everything", Weighing::Everything, {37, 2, 40}},
                        {"counts", Weighing::Counts, {37, 2, 40}}});
}

struct ExpertCase {
  const char* name;
  Router router;
  bool from_tokens;
  int64_t in_features;
  int64_t part_rows;
  int64_t parts;
  PackedLayout layout;
  int64_t lora_rank = 0;
  bool has_bias = false;
  int64_t at_once = 0;  // if set, a GPU has room to unpack only so many experts

  static constexpr float kScale = 1.5;
  int64_t out_features() const { return parts * part_rows; }
  int64_t rows_for(bool by_token) const { return by_token ? router.tokens : router.rows(); }

  ExpertFactor factor(float* data, bool is_a) const {
    const int64_t cols = is_a ? in_features : out_features();
    return {data, lora_rank, cols, is_a ? lora_rank * cols : cols,
            is_a ? cols : router.experts * cols};
  }

  void multiply(Rig& rig, ExpertLinearArgs& args, const ExpertFactor& down) const {
    Backend& backend = rig.backend();
    if (lora_rank > 0) {
      args.thin = rig.scratch(rig.blank("thin", router.rows(), thin_width(lora_rank), 8));
      const Workspace workspace = rig.workspace(expert_workspace_bytes(
          backend.target(), {router.rows(), router.experts, lora_rank, down.cols}));
      rig.launch([&] {
        backend.expert_lora_down(args.routes, args.in, down, kScale, args.thin, workspace);
      });
    }
    int64_t bytes = expert_workspace_bytes(backend.target(), args.shape());
    if (at_once > 0 && backend.target().kind == DeviceKind::Cuda)
      bytes -= (router.experts - at_once) * in_features * out_features() * size_of(args.out.dtype);
    args.workspace = rig.workspace(bytes);
    rig.launch([&] { backend.expert_linear(args); });
  }

  void launch(Rig& rig) const {
    const int64_t out = out_features();
    const int64_t ranks = router.experts * lora_rank;
    const PackedMatrix first = packed_weights(rig, "w", router.experts * parts, layout, part_rows,
                                              in_features, 1 / std::sqrt(in_features));
    const std::vector<PackedMatrix> both = {
        first, {first.layout, first.data + packed_bytes(first.layout)}};
    ExpertFactor a;
    ExpertFactor b;
    if (lora_rank > 0) {
      a = factor(rig.weights("a", ranks, in_features, 1 / std::sqrt(in_features)).as<float>(),
                 true);
      b = factor(rig.weights("b", ranks, out, 1 / std::sqrt(lora_rank)).as<float>(), false);
    }
    // A token's rows are rounded before they are summed.
    constexpr Tolerance kSummed{2.5};
    ExpertLinearArgs forward{
        .routes = router.upload(rig),
        .parts = std::span(both).first(parts),
        .bias = has_bias ? rig.weights("bias", router.experts, out).as<float>() : nullptr,
        .in = {rig.input("x", rows_for(from_tokens), in_features, 8), from_tokens},
        .factor = b,
        .addend = from_tokens ? Matrix{} : rig.input("addend", router.tokens, out, 16),
        .out = rig.output("y", rig.blank("y", rows_for(!from_tokens), out, 8), kSummed)};
    ExpertLinearArgs backward{
        .routes = forward.routes,
        .parts = forward.parts,
        .backward = true,
        .in = {rig.input("d:y", rows_for(!from_tokens), out), !from_tokens},
        .factor = a,
        .out = rig.output("d:x", rig.blank("d:x", rows_for(from_tokens), in_features), kSummed)};
    multiply(rig, forward, a);
    multiply(rig, backward, b);
    if (lora_rank == 0) return;
    const ExpertFactor a_grad = factor(rig.accumulator("d:a", ranks, in_features, kProduct), true);
    const ExpertFactor b_grad = factor(rig.accumulator("d:b", ranks, out, kProduct), false);
    rig.launch([&] {
      rig.backend().expert_lora_gradient(forward.routes, backward.thin, forward.in, a_grad);
      rig.backend().expert_lora_gradient(forward.routes, forward.thin, backward.in, b_grad);
    });
  }

  // [in, out], with LoRA merged in.
  Grid matrix_of(const Grids& in, int64_t expert) const {
    Grid whole(out_features(), in_features);
    for (int64_t part = 0; part < parts; ++part)
      whole.set_block(part * part_rows, 0, in.at(fmt::format("w {}", expert * parts + part)));
    if (lora_rank == 0) return whole.transposed();
    const Grid b = Grid::of(out_features(), lora_rank, [&](int64_t row, int64_t rank) {
      return in.at("b")(rank * router.experts + expert, row);
    });
    return (whole + kScale * (b * in.at("a").block(expert * lora_rank, lora_rank, 0, in_features)))
        .transposed();
  }

  Grids define(const Grids& in) const {
    const int64_t out = out_features();
    std::vector<Grid> matrices(router.experts);
    for (int64_t expert = 0; expert < router.experts; ++expert)
      matrices[expert] = matrix_of(in, expert);
    Grid y = from_tokens ? Grid(router.rows(), out) : in.at("addend");
    router.for_each_choice([&](int64_t token, int64_t expert, int64_t row) {
      Grid own = in.at("x").block(from_tokens ? token : row, 1, 0, in_features) * matrices[expert];
      if (has_bias) own = own + in.at("bias").block(expert, 1, 0, out);
      const int64_t to = from_tokens ? row : token;
      y.set_block(to, 0, y.block(to, 1, 0, out) + own);
    });
    return {{"y", y}};
  }
};

TEST_P(Kernel, EachRoutedRowIsMultipliedByItsOwnExpert) {
  check_all<ExpertCase>({
      {"one token", {1, 2, 8}, true, 8, 8, 1, kNative},
      {"gate and up, over several tiles", {300, 2, 6}, true, 200, 136, 2, kNf4Double, 16},
      {"down, over several tiles", {300, 2, 6}, false, 72, 264, 1, kNf4, 4},
      {"many experts, a few at once", {90, 4, 72}, true, 64, 32, 2, affine(4, 32), 8, true, 40},
      {"one at a time", {37, 3, 8}, false, 64, 160, 1, kFp8, 17, false, 1},
      {"a high rank", {70, 1, 2}, true, 136, 40, 1, kDense32, 136, true},
  });
}

TEST_P(Kernel, WithoutWeightsAnExpertAddsLorasTermAlone) {
  const Router router{150, 2, 6};
  constexpr int64_t kRank = 8;
  constexpr int64_t kCols = 72;
  const auto launch = [&](Rig& rig) {
    ExpertLinearArgs args{.routes = router.upload(rig),
                          .backward = true,
                          .in = {rig.blank("unread", router.rows(), 8), false},
                          .thin = rig.input("thin", router.rows(), kThinMultiple),
                          .factor = {rig.weights("a", router.experts * kRank, kCols).as<float>(),
                                     kRank, kCols, kRank * kCols, kCols},
                          .out = rig.output("y", rig.blank("y", router.tokens, kCols), kProduct)};
    args.workspace = rig.workspace(expert_workspace_bytes(rig.backend().target(), args.shape()));
    rig.launch([&] { rig.backend().expert_linear(args); });
  };
  check("summed", launch, [&](const Grids& in) -> Grids {
    Grid y(router.tokens, kCols);
    router.for_each_choice([&](int64_t token, int64_t expert, int64_t row) {
      const Grid own =
          in.at("thin").block(row, 1, 0, kRank) * in.at("a").block(expert * kRank, kRank, 0, kCols);
      y.set_block(token, 0, y.block(token, 1, 0, kCols) + own);
    });
    return {{"y", y}};
  });
}

struct GateCase {
  const char* name;
  Router router;  // one expert stands for a shared one
  int64_t cols;
  ClampedGate clamped;

  bool is_shared() const { return router.experts == 1; }
  bool is_clamped() const { return clamped.limit > 0; }

  void launch(Rig& rig) const {
    const int64_t rows = router.rows();
    const GateArgs forward{
        .clamped = clamped,
        .routes = is_shared() ? Routes{} : router.upload(rig),
        .x = rig.input("x", rows, is_clamped() ? 2 * cols : cols, 8),
        .multiplier = is_clamped() ? Matrix{} : rig.input("multiplier", rows, cols),
        .weights = rig.input("weights", router.tokens, router.experts),
        .out = rig.output("y", rig.blank("y", rows, cols, 16))};
    GateArgs backward = forward;
    backward.out = rig.input("d:y", rows, cols);
    const Matrix d_weights =
        rig.scratch(rig.blank("d:weights", router.tokens, round_up(router.experts, 8)));
    const GateGrads grads{rig.output("d:x", forward.x),
                          is_clamped() ? Matrix{} : rig.output("d:multiplier", forward.multiplier),
                          rig.output("d:weights", d_weights.column_range(0, router.experts))};
    rig.launch([&] {
      rig.backend().gate_experts(forward);
      rig.backend().gate_experts_backward(backward, grads);
    });
  }

  Grids define(const Grids& in) const {
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    const Grid& x = in.at("x");
    const auto gated = [&](int64_t row, int64_t col) {
      if (!is_clamped()) return x(row, col) * sigmoid(x(row, col)) * in.at("multiplier")(row, col);
      const double limit = clamped.limit;
      const double gate = std::min(x(row, 2 * col), limit);
      return gate * sigmoid(clamped.steepness * gate) *
             (std::clamp(x(row, 2 * col + 1), -limit, limit) + 1);
    };
    Grid y(router.rows(), cols);
    router.for_each_choice([&](int64_t token, int64_t expert, int64_t row) {
      const double weight = in.at("weights")(token, expert);
      for (int64_t col = 0; col < cols; ++col)
        y(row, col) = (is_shared() ? sigmoid(weight) : weight) * gated(row, col);
    });
    return {{"y", y}};
  }
};

TEST_P(Kernel, AnExpertsActivationIsGatedAndWeighed) {
  check_all<GateCase>({{"routed", {37, 3, 8}, 776},
                       {"shared", {37, 1, 1}, 72},
                       {"clamped", {37, 2, 16}, 264, {1.3F, 1.702F}}});
}

TEST_P(Kernel, RoutedRowsAreDroppedByTheirTokensMask) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kCols = 264;
  const std::vector<uint32_t> keys = {3, 1, 4, 15, 9};
  const std::vector<int32_t> tokens = integers_below(std::ssize(keys), kRows, "tokens");
  const auto launch = [&](Rig& rig) {
    const Matrix x = rig.output("y", rig.input("x", kRows, kCols, 8));
    const Dropout dropout{0.25F, 7, rig.upload("keys", keys)};
    const int32_t* key_rows = rig.upload("tokens", tokens);
    rig.launch([&] { rig.backend().drop(x, dropout, key_rows, x); });
  };
  check("in place", launch, [&](const Grids& in) -> Grids {
    const Dropout mask{0.25F, 7, keys.data()};
    return {{"y", Grid::of(kRows, kCols, [&](int64_t row, int64_t col) {
               return mask.keeps(mask.key_of_row(tokens[row]), col) ? in.at("x")(row, col) / 0.75
                                                                    : 0;
             })}};
  });
}

TEST_P(Kernel, TheBalanceLossIsAWeightedProductOfCountsAndShares) {
  constexpr StepState kState{.inverse_term_count = 0.125F, .loss_scale = 1024};
  constexpr int64_t kSegments = 5;
  constexpr int64_t kExperts = 72;
  const auto launch = [&](Rig& rig) {
    const BalanceArgs args{
        rig.weights("counts", kSegments, kExperts),
        rig.weights("shares", kSegments, kExperts),
        rig.weights("factors", 1, kSegments).as<float>(),
        rig.upload("state", std::vector{kState}),
        rig.accumulator("sum", 1, 1, kFullPrecision),
        rig.output("d:shares", rig.blank_of(DType::F32, "d:shares", kSegments, kExperts),
                   kFullPrecision)};
    rig.note("d:sum", Grid(1, 1, kState.gradient_seed()));
    rig.launch([&] { rig.backend().balance_loss(args); });
  };
  check("five segments", launch, [&](const Grids& in) -> Grids {
    const Grid weighted = Grid::of(kSegments, kExperts, [&](int64_t segment, int64_t expert) {
      return in.at("factors")(0, segment) * in.at("counts")(segment, expert);
    });
    return {{"sum", Grid(1, 1, dot(weighted, in.at("shares")))}};
  });
}

}  // namespace
}  // namespace shardtune::test
