#include "backend/check/layer_checks.h"

#include <numeric>

#include "quant/quantize.h"

namespace shardtune::trials {

// Every back end finds the same routes, since it is given the same logits.
void run_experts(Trial& trial) {
  constexpr int64_t kExperts = 8;
  Backend& backend = trial.backend();
  Routes routes{kRows, 2, kExperts};
  routes.data = trial.upload(std::vector<int32_t>(routes.integers()));
  const Matrix logits = trial.input(kRows, kExperts);
  const Matrix weights = trial.output(kRows, kExperts);
  backend.route(logits, routes);
  backend.weigh_experts({Weighing::AmongChosen, routes, logits, weights});

  const PackedLayout layout = layout_for(Quantization::Nf4, true, kWidth, kWidth, DType::F32);
  std::vector<std::byte> packed(kExperts * packed_bytes(layout));
  for (size_t at = 0; at < packed.size(); at += packed_bytes(layout))
    quantize(trial.draw(kWidth * kWidth, 0.06F).data(), DType::F32, layout, &packed[at]);
  const PackedMatrix first{layout, trial.upload(packed)};
  const auto factor = [](const Matrix& values) {
    return ExpertFactor{values.as<float>(), kLoraRank, kWidth, kLoraRank * kWidth, kWidth};
  };
  ExpertLinearArgs args{.routes = routes,
                        .parts = {&first, 1},
                        .in = {trial.input(kRows, kWidth), true},
                        .thin = trial.output(routes.rows(), kLoraRank),
                        .factor = factor(trial.floats(kExperts * kLoraRank, kWidth, 0.06F)),
                        .out = trial.output(routes.rows(), kWidth)};
  const auto multiply = [&] {
    args.workspace = trial.workspace(expert_workspace_bytes(backend.target(), args.shape()));
    backend.expert_lora_down(routes, args.in, args.factor, 2, args.thin, args.workspace);
    backend.expert_linear(args);
    trial.keep(args.out);
  };
  multiply();
  const Matrix gradient = zeros(trial, kExperts * kLoraRank, kWidth);
  backend.expert_lora_gradient(routes, args.thin, args.in, factor(gradient));
  trial.keep(gradient);

  args.in = {trial.output(routes.rows(), kWidth), false};
  backend.gate_experts({.routes = routes,
                        .x = trial.input(routes.rows(), kWidth),
                        .multiplier = trial.input(routes.rows(), kWidth),
                        .weights = weights,
                        .out = args.in.matrix});
  args.backward = true;
  args.out = trial.output(kRows, kWidth);
  multiply();
}

void run_delta_rule(Trial& trial) {
  constexpr DeltaShape kShape{1, 2, 128, kWidth / 2};
  Backend& backend = trial.backend();
  const Matrix convolved = trial.output(kRows, kWidth);
  std::vector<int32_t> positions(kRows);
  std::iota(positions.begin(), positions.end(), 0);
  backend.convolve({4, trial.floats(4, kWidth).as<float>(), trial.upload(positions), false,
                    trial.input(kRows, kWidth), convolved});
  trial.keep(convolved);

  const auto keys = [&] { return trial.input(kRows, kShape.key_dim, 0.08F); };
  const auto gates = [&] { return trial.input(kRows, kShape.value_heads); };
  const DeltaArgs args{
      kShape,
      1,
      trial.upload(std::vector<int32_t>{0, kRows}),
      trial.upload(std::vector{-4.0F, -2.0F}),
      trial.floats(1, kShape.value_heads).as<float>(),
      keys(),
      keys(),
      trial.input(kRows, kWidth),
      gates(),
      gates(),
      trial.output(kRows, kWidth),
      trial.workspace(delta_workspace_bytes(backend.target(), kShape, kRows, 1, true))};
  backend.delta_rule(args);
  trial.keep(args.out);
  DeltaArgs backward = args;
  backward.out = trial.input(kRows, kWidth);
  const DeltaGrads grads{keys(), keys(), trial.output(kRows, kWidth), gates(), gates()};
  backend.delta_rule_backward(backward, grads);
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv, grads.da, grads.db})
    trial.keep(gradient);
}

}  // namespace shardtune::trials
