#include <cmath>

#include "backend/kernel_test.h"
#include "quant/quantize.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

// The state's fields are all four bytes wide, so each can be read as a matrix.
Matrix field(StepState* state, size_t offset, DType dtype) {
  return {reinterpret_cast<std::byte*>(state) + offset, dtype, 1, 1, 1};
}

struct PrepareCase {
  const char* name;
  int64_t count;
  float max_grad_norm = 1;
  StepState start = {.updates = 4, .skipped = 1};
  bool dynamic = false;
  double last_grad = 1;
  double loss = 2.5;

  bool finite() const { return std::isfinite(last_grad) && std::isfinite(loss); }

  void launch(Rig& rig) const {
    Grid grads = normal("grads", 1, count, 0.1 * start.loss_scale);
    grads(0, count - 1) = last_grad;
    StepState* state = rig.upload("state", std::vector{start});
    const auto watch = [&](const std::string& label, size_t offset, DType dtype, bool defined) {
      const Matrix matrix = rig.scratch(field(state, offset, dtype));
      if (defined) rig.output(label, matrix, dtype == DType::F32 ? kFullPrecision : kExact);
    };
    watch("loss scale", offsetof(StepState, loss_scale), DType::F32, true);
    watch("good steps", offsetof(StepState, steps_since_overflow), DType::I32, dynamic);
    watch("updates", offsetof(StepState, updates), DType::I32, true);
    watch("skipped", offsetof(StepState, skipped), DType::I32, true);
    watch("loss", offsetof(StepState, loss_sum), DType::F32, std::isfinite(loss));
    watch("norm", offsetof(StepState, grad_norm), DType::F32, finite());
    watch("factor", offsetof(StepState, grad_factor), DType::F32, finite());
    const Matrix loss_sum = rig.weights("loss sum", Grid(1, 1, loss));
    rig.zeros("the loss sum", loss_sum);
    const PrepareUpdateArgs args{rig.weights("grads", grads).as<float>(),
                                 count,
                                 loss_sum.as<float>(),
                                 max_grad_norm,
                                 dynamic,
                                 state,
                                 rig.workspace(kPrepareUpdateWorkspaceBytes)};
    rig.launch([&] { rig.backend().prepare_update(args); });
  }

  Grids define(const Grids& in) const {
    const double norm = std::sqrt(dot(in.at("grads"), in.at("grads"))) / start.loss_scale;
    const double clip = max_grad_norm > 0 ? std::min(1.0, max_grad_norm / (norm + 1e-6)) : 1;
    const int good_steps = finite() ? start.steps_since_overflow + 1 : 0;
    double scale = start.loss_scale;
    if (dynamic && !finite()) scale /= 2;
    if (dynamic && good_steps == kLossScaleGrowthSteps) scale *= 2;
    return {{"loss scale", Grid(1, 1, scale)},
            {"good steps", Grid(1, 1, good_steps % kLossScaleGrowthSteps)},
            {"updates", Grid(1, 1, start.updates + (finite() ? 1 : 0))},
            {"skipped", Grid(1, 1, finite() ? 0 : 1)},
            {"loss", Grid(1, 1, loss)},
            {"norm", Grid(1, 1, norm)},
            {"factor", Grid(1, 1, clip / start.loss_scale)}};
  }
};

TEST_P(Kernel, AStepIsMeasuredClippedOrSkipped) {
  const StepState scaled{.loss_scale = 1024, .steps_since_overflow = 7, .updates = 9};
  const StepState due{.loss_scale = 1024, .steps_since_overflow = kLossScaleGrowthSteps - 1};
  check_all<PrepareCase>({
      {"clipped", 256},
      {"under the limit", 256, 100},
      {"no limit", 2560, 0},
      {"many gradients", 1100 * kMomentBlock},
      {"a loss scale", 2560, 1, scaled, true},
      {"the scale grows", 2560, 1, due, true},
      {"a fixed scale stays", 2560, 1, due},
      {"an infinite gradient", 2560, 1, scaled, true, HUGE_VAL},
      {"a gradient that is not a number", 2560, 0, scaled, false, NAN},
      {"a loss that is not a number", 2560, 1, scaled, true, 1, NAN},
  });
}

struct UpdateCase {
  const char* name;
  UpdateRule rule;
  int64_t blocks = 3;
  int32_t step = 5;
  float weight_decay = 0.5F;
  bool decay_after_update = false;
  bool skipped = false;

  static constexpr float kRate = 0.05F;
  static constexpr float kFactor = 0.25F;
  static constexpr float kEpsilon = 1e-3F;
  // A moment on the edge between two codes may take either, which moves it by a percent or two.
  static constexpr Tolerance kCodes{0, 2e-3};

  static const std::array<float, 256>& map_of(const std::string& moment) {
    return moment == "first" ? signed_dynamic_map() : unsigned_dynamic_map();
  }

  // The first step starts from memory that is all zeros.
  void* make_moments(Rig& rig, const std::string& moment, float*& scales) const {
    const int64_t count = blocks * kMomentBlock;
    const std::vector<int32_t> codes = integers_below(step == 1 ? 1 : 256, count, moment);
    const Grid sizes = Grid::of(blocks, 1, [&](int64_t i, int64_t /*j*/) {
      return step == 1 ? 0 : 0.125 * static_cast<double>(1 + (i % 3));
    });
    const Grid values = Grid::of(blocks, kMomentBlock, [&](int64_t i, int64_t j) {
      return map_of(moment)[codes[(i * kMomentBlock) + j]] * sizes(i, 0);
    });
    if (rule == UpdateRule::AdamW) {
      return rig.output("new " + moment, rig.weights(moment, values), kFullPrecision).data;
    }
    rig.note(moment, values);
    rig.note(moment + " codes", Grid::of(blocks, kMomentBlock, [&](int64_t i, int64_t j) {
               return codes[(i * kMomentBlock) + j];
             }));
    scales = rig.output("new " + moment + " scales", rig.weights(moment + " scales", sizes),
                        kFullPrecision)
                 .as<float>();
    uint8_t* bytes = rig.upload(moment, std::vector<uint8_t>(codes.begin(), codes.end()));
    return rig
        .output("new " + moment + " codes", {bytes, DType::U8, blocks, kMomentBlock, kMomentBlock},
                kCodes)
        .data;
  }

  void launch(Rig& rig) const {
    const StepState state{.learning_rate = kRate,
                          .loss_scale = 8,
                          .updates = step,
                          .skipped = skipped ? 1 : 0,
                          .grad_factor = kFactor};
    const Matrix grads = skipped ? rig.blank_of(DType::F32, "grads", blocks, kMomentBlock)
                                 : rig.weights("grads", blocks, kMomentBlock);
    rig.zeros("the gradient", grads);
    const Matrix params = rig.weights("params", blocks, kMomentBlock, 0.1);
    UpdateArgs args{.rule = rule,
                    .count = blocks * kMomentBlock,
                    .params = rig.change("movement", params, kFullPrecision).as<float>(),
                    .grads = grads.as<float>(),
                    .beta1 = 0.9,
                    .beta2 = 0.999,
                    .epsilon = kEpsilon,
                    .weight_decay = weight_decay,
                    .decay_after_update = decay_after_update,
                    .state = rig.upload("state", std::vector{state})};
    if (rule != UpdateRule::Sgd) {
      args.first_moments = make_moments(rig, "first", args.first_scales);
      args.second_moments = make_moments(rig, "second", args.second_scales);
    }
    rig.launch([&] { rig.backend().update(args); });
  }

  void define_codes(const std::string& moment, Grids& out) const {
    const Grid& values = out.at("new " + moment);
    Grid scales(blocks, 1);
    for (int64_t i = 0; i < blocks * kMomentBlock; ++i) {
      double& scale = scales(i / kMomentBlock, 0);
      scale = std::max(scale, std::abs(values(i / kMomentBlock, i % kMomentBlock)));
    }
    out["new " + moment + " scales"] = scales;
    out["new " + moment + " codes"] = Grid::of(blocks, kMomentBlock, [&](int64_t i, int64_t j) {
      return nearest_in_map(map_of(moment).data(), static_cast<float>(values(i, j) / scales(i, 0)));
    });
  }

  Grids define(const Grids& in) const {
    Grids out{{"movement", Grid(blocks, kMomentBlock)}};
    if (skipped) {
      for (const auto& [label, values] : in) out["new " + label] = values;
      return out;
    }
    const Grid& params = in.at("params");
    const Grid grads = kFactor * in.at("grads");
    if (rule == UpdateRule::Sgd) return {{"movement", -kRate * (grads + (weight_decay * params))}};

    const Grid& first = out["new first"] = (0.9 * in.at("first")) + (0.1 * grads);
    const Grid& second = out["new second"] =
        (0.999 * in.at("second")) + Grid::of(blocks, kMomentBlock, [&](int64_t i, int64_t j) {
          return 0.001 * grads(i, j) * grads(i, j);
        });
    out["movement"] = Grid::of(blocks, kMomentBlock, [&](int64_t i, int64_t j) {
      const double spread = std::sqrt(second(i, j) / (1 - std::pow(0.999, step))) + kEpsilon;
      const double move = -kRate * first(i, j) / (1 - std::pow(0.9, step)) / spread;
      return move - (kRate * weight_decay * (params(i, j) + (decay_after_update ? move : 0)));
    });
    define_codes("first", out);
    define_codes("second", out);
    return out;
  }
};

TEST_P(Kernel, UpdatesFollowTheirRules) {
  using enum UpdateRule;
  check_all<UpdateCase>({
      {"sgd", Sgd, 1, 1, 0},
      {"sgd with decay", Sgd},
      {"sgd, skipped", Sgd, 3, 5, 0.5F, false, true},
      {"adamw, first step", AdamW, 3, 1},
      {"adamw, decay afterwards", AdamW, 3, 5, 0.5F, true},
      {"adamw, late and large", AdamW, 401, 20000, 0},
      {"adamw, skipped", AdamW, 3, 5, 0.5F, false, true},
      {"8 bits, first step", AdamW8Bit, 3, 1, 0.5F, true},
      {"8 bits, large", AdamW8Bit, 401, 5, 0.5F, true},
      {"8 bits, skipped", AdamW8Bit, 3, 5, 0.5F, true, true},
  });
}

// See scripts/reference/adamw_8bit.py.
TEST_P(Kernel, EightBitAdamWFollowsBitsandbytes) {
  constexpr int64_t kCount = 1024;
  constexpr int32_t kSteps = 12;
  std::string bytes = read_file(source_path("tests/fixtures/backend/adamw_8bit.f32"));
  ASSERT_EQ(bytes.size(), (kSteps + 2) * kCount * sizeof(float));
  const Grid record = Grid::read({bytes.data(), DType::F32, kSteps + 2, kCount, kCount});
  const auto row = [&](int64_t index) { return record.block(index, 1, 0, kCount); };

  Rig rig(backend(), dtype());
  const auto zeros = [&](int64_t count) {
    return rig.upload("moments", std::vector<float>(count));
  };
  UpdateArgs args{.rule = UpdateRule::AdamW8Bit,
                  .count = kCount,
                  .params = rig.change("movement", rig.weights("params", row(0))).as<float>(),
                  .first_moments = zeros(kCount / 4),
                  .second_moments = zeros(kCount / 4),
                  .first_scales = zeros(kCount / kMomentBlock),
                  .second_scales = zeros(kCount / kMomentBlock),
                  .beta1 = 0.9,
                  .beta2 = 0.999,
                  .epsilon = 1e-8F,
                  .weight_decay = 0.1F,
                  .decay_after_update = true};
  for (int32_t step = 1; step <= kSteps; ++step) {
    args.grads = rig.weights("grads", row(step)).as<float>();
    args.state = rig.upload(
        "state", std::vector{StepState{.learning_rate = 1e-3F, .updates = step, .grad_factor = 1}});
    backend().update(args);
  }
  const Grid expected = row(kSteps + 1) + (-1 * row(0));
  report("movement", expected.mismatch(rig.finish()[0].values, 1e-3));
}

}  // namespace
}  // namespace shardtune::test
