#include <cmath>

#include "backend/kernel_test.h"

namespace shardtune::test {
namespace {

// The scale keeps fp16 gradients out of the denormal range, as it does in training.
constexpr StepState kState{.inverse_term_count = 0.125F, .loss_scale = 1024};

struct LossCase {
  const char* name;
  int64_t rows;
  int64_t classes;
  bool training = true;
  bool details = true;  // asks for each row's loss and prediction
  LossKind kind = LossKind::CrossEntropy;
  double mean = 0;
  bool weighted = false;  // each row has a gradient factor of its own, and is described
  float soft_cap = 0;
  float temperature = 1;

  std::vector<int32_t> labels() const {
    std::vector<int32_t> made = integers_below(classes, rows, "labels");
    made[0] = static_cast<int32_t>(classes - 1);
    for (int64_t i = 2; i < rows; i += 4) made[i] = kNoLabel;
    return made;
  }

  Grid logits() const {
    Grid made = normal("logits", rows, classes, 2) + Grid(rows, classes, mean);
    // A tie, far apart, and a winner in the last column.
    made(0, classes / 3) = made(0, classes - 1) = mean + 12;
    if (rows > 1) made(1, classes - 1) = mean + 12;
    return made;
  }

  Grid targets() const {
    return Grid::of(rows, classes, [](int64_t i, int64_t j) { return (i + j) % 3 * 0.75; });
  }

  void launch(Rig& rig) const {
    const int64_t padding = round_up(classes, 8) - classes;
    LossArgs args{
        .kind = kind,
        .logits = rig.fill("logits", rig.blank("logits", rows, classes, padding + 8), logits()),
        .labels = rig.upload("labels", labels()),
        .soft_cap = soft_cap,
        .temperature = temperature};
    if (kind == LossKind::SquaredError) args.targets = rig.weights("targets", rows, 1).as<float>();
    if (kind == LossKind::Binary) args.targets = rig.weights("targets", targets()).as<float>();
    if (details) {
      const Matrix losses = rig.blank_of(DType::F32, "losses", rows, 1);
      args.row_losses = rig.output("losses", losses, kFullPrecision).as<float>();
    }
    if (details && kind == LossKind::CrossEntropy) {
      const Matrix predictions = rig.blank_of(DType::I32, "predictions", rows, 1);
      args.predictions = rig.output("predictions", predictions, kExact).as<int32_t>();
    }
    if (weighted && kind == LossKind::CrossEntropy) {
      const Matrix described = rig.blank_of(DType::F32, "details", rows, kRowDetails);
      args.details = rig.output("details", described, kFullPrecision).as<float>();
    }
    if (weighted) {
      args.row_factors = rig.weights("d:losses", rows, 1, 64).as<float>();
    } else if (training) {
      args.state = rig.upload("state", std::vector{kState});
      args.loss_sum = rig.accumulator("sum", 1, 1, kFullPrecision);
      rig.note("d:sum", Grid(1, 1, kState.gradient_seed()));
    }
    if (training) {
      args.differentiates = true;
      rig.output("d:logits", args.logits);
      rig.zeros("the gradient's padding", args.logits.column_range(classes, padding));
    }
    rig.launch([&] { rig.backend().loss(args); });
  }

  Grids define(const Grids& in) const {
    const Grid x = Grid::of(rows, classes, [&](int64_t i, int64_t j) {
      const double logit = in.at("logits")(i, j);
      return (soft_cap > 0 ? soft_cap * std::tanh(logit / soft_cap) : logit) / temperature;
    });
    const std::vector<int32_t> truth = labels();
    Grid losses(rows, 1);
    Grid predictions(rows, 1);
    Grid described(rows, kRowDetails);
    for (int64_t i = 0; i < rows; ++i) {
      double sum = 0;
      int64_t best = 0;
      for (int64_t j = 0; j < classes; ++j) {
        sum += std::exp(x(i, j));
        if (x(i, j) > x(i, best)) best = j;
      }
      predictions(i, 0) = static_cast<double>(best);
      if (truth[i] == kNoLabel) continue;
      if (kind == LossKind::CrossEntropy) losses(i, 0) = std::log(sum) - x(i, truth[i]);
      if (kind == LossKind::SquaredError)
        losses(i, 0) = std::pow(x(i, 0) - in.at("targets")(i, 0), 2);
      if (kind == LossKind::Logit) losses(i, 0) = x(i, 0);
      for (int64_t j = 0; j < classes && kind == LossKind::Binary; ++j) {
        const double weight = in.at("targets")(i, j);
        const double loss =
            weight > 0 ? weight * std::log1p(std::exp(-x(i, j))) : std::log1p(std::exp(x(i, j)));
        losses(i, 0) += loss / static_cast<double>(classes);
      }
      described(i, kCounted) = 1;
      described(i, kCorrect) = best == truth[i] ? 1 : 0;
      for (int64_t j = 0; j < classes && weighted; ++j) {
        described(i, kEntropy) -= std::exp(x(i, j)) / sum * (x(i, j) - std::log(sum));
        described(i, kMeanLogit) += x(i, j) / static_cast<double>(classes);
      }
    }
    return {{"losses", losses},
            {"predictions", predictions},
            {"details", described},
            {"sum", Grid(1, rows, 1) * losses}};
  }
};

TEST_P(Kernel, LossesSkipUnlabelledRows) {
  check_all<LossCase>({
      {"one row", 1, 8},
      {"two classes", 37, 2},
      {"three classes, many rows", 2100, 3},
      {"odd vocabulary", 37, 301},
      {"the sum alone", 301, 1096, true, false},
      {"evaluation", 37, 301, false},
      {"50,257 classes", 7, 50257},
      {"50,257 classes, evaluation", 3, 50257, false},
      {"151,936 classes", 3, 151936, true, false},
      {"logits that would overflow", 37, 301, true, true, LossKind::CrossEntropy, 100},
      {"logits that would underflow", 37, 301, true, true, LossKind::CrossEntropy, -120},
      {"regression", 37, 1, true, true, LossKind::SquaredError},
      {"regression, evaluation", 300, 1, false, true, LossKind::SquaredError},
      {"weighted rows", 37, 301, true, true, LossKind::CrossEntropy, 3, true},
      {"weighted rows of 50,257 classes", 5, 50257, true, true, LossKind::CrossEntropy, 0, true},
      {"capped logits", 37, 301, true, true, LossKind::CrossEntropy, 0, false, 30},
      {"tightly capped, weighted rows", 37, 301, true, true, LossKind::CrossEntropy, 3, true, 5},
      {"a temperature", 37, 301, true, true, LossKind::CrossEntropy, 3, true, 0, 0.7F},
      {"a temperature after a cap", 37, 301, true, true, LossKind::CrossEntropy, 3, true, 5, 1.5F},
      {"each class on its own", 37, 43, true, true, LossKind::Binary},
      {"each class on its own, far from 0", 37, 3, true, true, LossKind::Binary, 100},
      {"a bare logit", 37, 1, true, true, LossKind::Logit, 0, true},
  });
}

TEST_P(Kernel, ALogitThatIsNotANumberReachesTheLossAndLeavesNoPrediction) {
  Rig rig(backend(), dtype());
  Grid logits = normal("logits", 3, 304);
  logits(1, 200) = NAN;
  const Matrix predictions = rig.blank_of(DType::I32, "predictions", 3, 1);
  backend().loss({.logits = rig.scratch(rig.fill("logits", rig.blank("logits", 3, 304), logits)),
                  .labels = rig.upload("labels", std::vector{1, 2, 3}),
                  .predictions = rig.output("predictions", predictions).as<int32_t>(),
                  .loss_sum = rig.accumulator("sum", 1, 1, kExact),
                  .differentiates = true,
                  .state = rig.upload("state", std::vector{kState})});
  const std::vector<Result> results = rig.finish();
  EXPECT_GE(results[0].values(0, 0), 0);
  EXPECT_EQ(results[0].values(1, 0), kNoPrediction);
  EXPECT_FALSE(std::isfinite(results[1].values(0, 0)));
}

}  // namespace
}  // namespace shardtune::test
