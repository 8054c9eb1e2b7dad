// One small case for each class of kernel. tests/backend has the thorough ones.

#include "backend/check/layer_checks.h"
#include "backend/formula.h"
#include "core/error.h"
#include "quant/quantize.h"

namespace shardtune {
namespace {

using namespace trials;

// Distinct for the first `limit` rows.
const int32_t* indices_below(Trial& trial, int32_t limit) {
  std::vector<int32_t> indices(kRows);
  for (int32_t row = 0; row < kRows; ++row) indices[row] = row * 37 % limit;
  return trial.upload(indices);
}

void run_rows(Trial& trial) {
  Backend& backend = trial.backend();
  const Matrix x = trial.input(kRows, kWidth);
  const Matrix out = trial.output(kRows, kWidth);
  const Matrix table_grad = zeros(trial, kRows, kWidth);
  const Matrix sums = zeros(trial, 2, kWidth);
  const int32_t* order = indices_below(trial, kRows);
  backend.pick_rows(x, order, out);
  backend.add(x, 2, out, out);
  backend.scale_rows(out, trial.floats(kRows, 1).as<float>(), out);
  trial.keep(out);
  const PackedLayout table{.rows = kRows, .cols = kWidth};
  backend.embed(
      {.ids = order, .table = {table, trial.floats(kRows, kWidth).as<std::byte>()}, .out = out});
  trial.keep(out);
  backend.embed_backward(indices_below(trial, 9), nullptr, -1, x, table_grad.as<float>());
  trial.keep(table_grad);
  backend.segment_sum({trial.floats(kRows, kWidth), nullptr,
                       trial.upload(std::vector<int32_t>{0, 9, kRows}), sums});
  trial.keep(sums);
}

void run_norms(Trial& trial) {
  for (const NormKind kind : {NormKind::Rms, NormKind::Layer}) {
    const Norm norm{kind, kWidth, 1e-5F, trial.floats(1, kWidth).as<float>()};
    const Matrix x = trial.input(kRows, kWidth);
    const Matrix out = trial.output(kRows, kWidth);
    trial.backend().norm(norm, x, out, {});
    trial.keep(out);
    trial.backend().norm_backward(norm, x, trial.input(kRows, kWidth), {}, out, {});
    trial.keep(out);
  }
}

void run_whole_modules(Trial& trial) {
  const Matrix x = trial.input(kRows, kWidth);
  const Matrix dy = trial.input(kRows, kWidth);
  const Matrix matrix = zeros(trial, kWidth, kWidth);
  const Matrix bias = zeros(trial, 1, kWidth);
  const Matrix gain = zeros(trial, 1, kWidth);
  trial.backend().linear_weight_backward(x, dy, matrix.as<float>(), bias.as<float>());
  const Norm norm{NormKind::Rms, kWidth, 1e-5F, trial.floats(1, kWidth).as<float>()};
  trial.backend().norm_weight_backward(norm, x, dy, gain.as<float>(), nullptr);
  for (const Matrix& gradient : {matrix, bias, gain}) trial.keep(gradient);
}

void run_formula(Trial& trial) {
  const FormulaArgs args{
      .formula = {.step_count = 2,
                  .figure_count = 1,
                  .steps = {{{Operation::Operand}, {Operation::LogSigmoid}}},
                  .figures = {1}},
      .present = {trial.upload(std::vector(kRows, 1.0F)), DType::F32, kRows, 1, 1},
      .operands = {trial.floats(kRows, 1)},
      .figures = zeros(trial, kRows, 1),
      .state = trial.upload(std::vector{StepState{}}),
      .loss_sum = zeros(trial, 1, 1).as<float>(),
      .gradients = {zeros(trial, kRows, 1)}};
  trial.backend().formula(args);
  trial.keep(args.figures);
  trial.keep(args.gradients[0]);
}

void run_rope(Trial& trial) {
  constexpr int64_t kHeadDim = 64;
  const Matrix q = trial.input(kRows, kWidth);
  const Matrix k = trial.input(kRows, kHeadDim);
  trial.backend().rope({kHeadDim, indices_below(trial, 50),
                        trial.floats(1, kHeadDim / 2, 0.1F).as<float>(), 1, false, q, k, q, k});
  trial.keep(q);
  trial.keep(k);
}

struct AdaptedLinear {
  LinearPart part;
  Matrix a_grad;
  Matrix b_grad;

  AdaptedLinear(Trial& trial, Quantization quantization)
      : a_grad(zeros(trial, kLoraRank, kWidth)), b_grad(zeros(trial, kWidth, kLoraRank)) {
    const PackedLayout layout = layout_for(quantization, true, kWidth, kWidth, DType::F32);
    std::vector<std::byte> packed(packed_bytes(layout));
    quantize(trial.draw(kWidth * kWidth, 0.06F).data(), DType::F32, layout, packed.data());
    part = {{layout, trial.upload(packed)},
            trial.floats(1, kWidth).as<float>(),
            {kLoraRank, 2, trial.floats(kLoraRank, kWidth, 0.06F).as<float>(),
             trial.floats(kWidth, kLoraRank, 0.1F).as<float>(), a_grad.as<float>(),
             b_grad.as<float>()}};
  }
};

void run_linear(Trial& trial, Quantization quantization, bool fp8, float dropout = 0) {
  Backend& backend = trial.backend();
  AdaptedLinear linear(trial, quantization);
  linear.part.adapter.dropout = {dropout, 1,
                                 reinterpret_cast<const uint32_t*>(indices_below(trial, kRows))};
  const LinearParts parts{&linear.part, 1};
  const Matrix x = trial.input(kRows, kWidth, 1, kLoraRank);
  const Matrix dy = trial.input(kRows, kWidth, 1, kLoraRank);
  const Matrix thin = zeros(trial, kRows, kLoraRank);
  const Matrix d_thin = zeros(trial, kRows, kLoraRank);
  const Matrix out = trial.output(kRows, kWidth);
  const LinearShape shape{kRows,     kWidth, kWidth,
                          kLoraRank, false,  fp8 && backend.target().kind == DeviceKind::Cuda};
  const auto workspace = [&](bool backward) {
    return trial.workspace(linear_workspace_bytes(backend.target(), shape, backward));
  };
  backend.lora_down(x, parts, thin);
  backend.linear({parts, x, thin, {}, out, shape.fp8, workspace(false)});
  trial.keep(out);
  backend.lora_up_backward(dy, parts, thin, d_thin);
  backend.lora_down_backward(x, parts, d_thin);
  backend.linear_backward({parts, dy, d_thin, {}, out, shape.fp8, workspace(true)});
  for (const Matrix& result : {out, linear.a_grad, linear.b_grad}) trial.keep(result);
}

void run_dora(Trial& trial) {
  const AdaptedLinear linear(trial, Quantization::Nf4);
  const Matrix norms = zeros(trial, 1, kWidth);
  const Matrix gradient = zeros(trial, 1, kWidth);
  const Matrix y = trial.output(kRows, kWidth);
  const Matrix dz = trial.output(kRows, kWidth);
  const float* magnitudes = trial.upload(std::vector(kWidth, 1.5F));
  trial.backend().row_norms(linear.part, norms.as<float>());
  trial.backend().rescale(
      {magnitudes, norms.as<float>(), linear.part.bias, trial.input(kRows, kWidth), y});
  trial.backend().rescale_backward({magnitudes, norms.as<float>(), linear.part.bias,
                                    trial.input(kRows, kWidth), dz, y, gradient.as<float>()});
  for (const Matrix& result : {norms, y, dz, gradient}) trial.keep(result);
}

void run_token_adapters(Trial& trial) {
  const Matrix out = trial.input(kRows, kWidth);
  const Matrix narrow = trial.input(kRows, 8);
  trial.backend().embed_adapter({indices_below(trial, kWidth), nullptr,
                                 AdaptedLinear(trial, Quantization::None).part.adapter,
                                 zeros(trial, kRows, kLoraRank), out});
  trial.backend().swap_columns(
      {trial.upload(std::vector<float>{9, 3, 4, 0, 21, 50, 7, 8}), nullptr, out, narrow});
  trial.keep(out);
  trial.keep(narrow);
}

void run_activation(Trial& trial) {
  const AdaptedLinear next(trial, Quantization::None);
  const Matrix gate = trial.input(kRows, kWidth);
  const Matrix up = trial.input(kRows, kWidth);
  const Matrix out = trial.output(kRows, kWidth);
  const Matrix thin = zeros(trial, kRows, kLoraRank);
  trial.backend().activation({Activation::Silu, gate, up, out, &next.part, thin});
  trial.backend().activation_backward({Activation::Silu, gate, up, trial.input(kRows, kWidth), gate,
                                       up, &next.part, trial.floats(kRows, kLoraRank)});
  for (const Matrix& result : {out, thin, gate, up, next.a_grad}) trial.keep(result);
}

void run_loss(Trial& trial) {
  const Matrix logits = trial.input(kRows, kWidth, 2);
  const Matrix losses = zeros(trial, kRows, 1);
  trial.backend().loss({.logits = logits,
                        .labels = indices_below(trial, kWidth),
                        .row_losses = losses.as<float>(),
                        .differentiates = true});
  trial.keep(losses);
  trial.keep(logits);
  const Matrix scores = trial.input(kRows, kWidth, 2);
  trial.backend().loss({.kind = LossKind::Binary,
                        .logits = scores,
                        .labels = indices_below(trial, 1),
                        .targets = trial.floats(kRows, kWidth).as<float>(),
                        .row_losses = losses.as<float>(),
                        .differentiates = true});
  trial.keep(losses);
  trial.keep(scores);
}

void run_decoding(Trial& trial) {
  Backend& backend = trial.backend();
  for (const Quantization quantization :
       {Quantization::None, Quantization::Nf4, Quantization::Int8}) {
    const AdaptedLinear linear(trial, quantization);
    for (const int64_t rows : {1, 40}) {
      const LinearShape shape{rows, kWidth, kWidth, kLoraRank, false, false, true};
      const Matrix out = trial.output(rows, kWidth);
      backend.linear(
          {.parts = {&linear.part, 1},
           .in = trial.input(rows, kWidth, 1, kLoraRank),
           .thin = zeros(trial, rows, kLoraRank),
           .out = out,
           .workspace = trial.workspace(linear_workspace_bytes(backend.target(), shape, false)),
           .decoding = true});
      trial.keep(out);
    }
  }
  const Matrix log_probs = zeros(trial, kRows, 1);
  backend.sample({.logits = trial.input(kRows, kWidth, 2),
                  .filters = {.temperature = 1, .top_k = 50, .top_p = 0.9F},
                  .keys = reinterpret_cast<const uint32_t*>(trial.floats(kRows, 2).data),
                  .tokens = trial.upload(std::vector<int32_t>(kRows)),
                  .log_probs = log_probs.as<float>(),
                  .workspace = trial.workspace(sample_workspace_bytes(kRows, kWidth))});
  trial.keep(log_probs);
}

void run_update(Trial& trial) {
  constexpr int64_t kCount = 8 * kMomentBlock;
  const Matrix params = zeros(trial, 1, kCount);
  auto* grads = trial.floats(1, kCount).as<float>();
  StepState* state = trial.upload(std::vector{StepState{.learning_rate = 0.1F}});
  trial.backend().prepare_update({grads, kCount, zeros(trial, 1, 1).as<float>(), 1, false, state,
                                  trial.workspace(kPrepareUpdateWorkspaceBytes)});
  trial.backend().update({.count = kCount,
                          .params = params.as<float>(),
                          .grads = grads,
                          .first_moments = trial.floats(1, kCount, 0.01F).data,
                          .second_moments = trial.upload(std::vector(kCount, 1e-6F)),
                          .beta1 = 0.9,
                          .beta2 = 0.999,
                          .epsilon = 1e-8F,
                          .state = state});
  trial.keep(params);
}

// The second step reads the codes that the first wrote.
void run_8bit_update(Trial& trial) {
  constexpr int64_t kBlocks = 8;
  constexpr int64_t kCount = kBlocks * kMomentBlock;
  const Matrix params = zeros(trial, 1, kCount);
  UpdateArgs args{.rule = UpdateRule::AdamW8Bit,
                  .count = kCount,
                  .params = params.as<float>(),
                  .first_moments = trial.upload(std::vector<uint8_t>(kCount)),
                  .second_moments = trial.upload(std::vector<uint8_t>(kCount)),
                  .first_scales = zeros(trial, 1, kBlocks).as<float>(),
                  .second_scales = zeros(trial, 1, kBlocks).as<float>(),
                  .beta1 = 0.9,
                  .beta2 = 0.999,
                  .epsilon = 1e-8F};
  for (const int32_t step : {1, 2}) {
    args.grads = trial.floats(1, kCount).as<float>();
    args.state = trial.upload(
        std::vector{StepState{.learning_rate = 0.1F, .updates = step, .grad_factor = 1}});
    trial.backend().update(args);
  }
  trial.keep(params);
}

void run_quantize(Trial& trial) {
  for (const Quantization quantization : {Quantization::Nf4, Quantization::Int8}) {
    const PackedLayout layout = layout_for(quantization, false, kRows, kWidth, DType::F32);
    const Workspace packed = trial.workspace(packed_bytes(layout));
    trial.backend().quantize(trial.floats(kRows, kWidth), layout, packed.data,
                             trial.workspace(quantize_workspace_bytes(layout)));
    std::vector<std::byte> bytes(packed.bytes);
    trial.backend().copy(bytes.data(), packed.data, packed.bytes);
    trial.backend().synchronize();
    std::vector<float> values(kRows * kWidth);
    unpack_rows({layout, bytes.data()}, 0, kRows, values.data(), kWidth);
    trial.keep(std::move(values));
  }
}

// Every head size that has kernels of its own, and everything that can happen to a score.
constexpr AttentionShape kAttentionShapes[] = {
    {4, 2, 128, 0.09F, true},
    {.heads = 2, .kv_heads = 2, .head_dim = 64, .bias_reach = 32},
    {.heads = 4, .kv_heads = 2, .head_dim = 128, .causal = true, .window = 9, .has_sinks = true},
    {.heads = 2, .kv_heads = 1, .head_dim = 256, .causal = true, .soft_cap = 50},
    {.heads = 1, .kv_heads = 1, .head_dim = 512, .causal = true, .has_prefix = true},
    {.heads = 4, .kv_heads = 2, .head_dim = 64, .causal = true, .cached = true},
};

}  // namespace

std::vector<KernelCheck> check_kernels(Backend& backend, bool fp8) {
  std::vector<KernelCheck> checks;
  const auto check = [&](const char* name, const std::function<void(Trial&)>& run) {
    checks.push_back(compare_with_cpu(backend, name, run));
  };
  check("rows and embeddings", run_rows);
  check("norms", run_norms);
  check("rope", run_rope);
  check("quantizing", run_quantize);
  check("dense linear with LoRA", [](Trial& t) { run_linear(t, Quantization::None, false); });
  check("NF4 linear with LoRA", [](Trial& t) { run_linear(t, Quantization::Nf4, false); });
  // GPTQ and AWQ unpack as int8 does.
  check("int8 linear with LoRA and dropout",
        [](Trial& t) { run_linear(t, Quantization::Int8, false, 0.1F); });
  check("DoRA", run_dora);
  check("adapters on tokens", run_token_adapters);
  check("modules trained whole", run_whole_modules);
  if (fp8) {
    check("FP8 products", [](Trial& t) { run_linear(t, Quantization::Nf4, true); });
    checks.back().limit = 0x1p-4;  // a whole rounding of e4m3
  }
  check("activation", run_activation);
  check("experts with LoRA", run_experts);
  check("delta rule", run_delta_rule);
  check("loss", run_loss);
  check("decoding's products and draws", run_decoding);
  check("losses over examples", run_formula);
  check("optimizer", run_update);
  check("8-bit optimizer", run_8bit_update);
  for (const AttentionShape& shape : kAttentionShapes) {
    try {
      checks.push_back(check_attention(backend, shape, !shape.cached, true));
    } catch (const InputError&) {
      // The method that was asked for does not take this kind, so no run will meet it.
    }
  }
  return checks;
}

}  // namespace shardtune
