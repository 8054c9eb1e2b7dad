// Activation functions, plain and gated.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/lora.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"

namespace shardtune::cpu {
namespace {

constexpr int64_t kWorkPerElement = 4;

struct Point {
  float value;
  float slope;
};

// x * sigmoid(u), where u depends on x.
ST_INLINE Point sigmoid_gate(float x, float u, float du) {
  const float gate = 1 / (1 + fast_exp(-u));
  return {x * gate, gate + (x * du * gate * (1 - gate))};
}

// x * Phi(x), with the tail of Phi from Abramowitz and Stegun's 7.1.26: an error under 1e-7.
ST_INLINE Point gelu(float x) {
  const float bell = fast_exp(-0.5F * x * x);
  const float t = 1 / (1 + (0.3275911F * 0.70710678F * std::abs(x)));
  float series = 1.061405429F;
  series = (series * t) - 1.453152027F;
  series = (series * t) + 1.421413741F;
  series = (series * t) - 0.284496736F;
  series = (series * t) + 0.254829592F;
  const float tail = 0.5F * series * t * bell;
  const float phi = x < 0 ? tail : 1 - tail;
  return {x * phi, phi + (x * bell * 0.39894228F)};
}

template <Activation Kind>
ST_INLINE Point evaluate(float x) {
  if constexpr (Kind == Activation::Silu) {
    return sigmoid_gate(x, x, 1);
  } else if constexpr (Kind == Activation::Gelu) {
    return gelu(x);
  } else if constexpr (Kind == Activation::GeluTanh) {
    // (1 + tanh(u)) / 2 = sigmoid(2u)
    constexpr float kLinear = 2 * 0.79788456F;
    constexpr float kCubic = kLinear * 0.044715F;
    return sigmoid_gate(x, x * (kLinear + (kCubic * x * x)), kLinear + (3 * kCubic * x * x));
  } else if constexpr (Kind == Activation::Relu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else if constexpr (Kind == Activation::Sigmoid) {
    const float value = 1 / (1 + fast_exp(-x));
    return {value, value * (1 - value)};
  } else {
    const float value = std::tanh(x);
    return {value, 1 - (value * value)};
  }
}

// One row of either pass. `d_out` is null in the forward one, and `multiplier` without a gate.
struct Row {
  int64_t count = 0;
  const float* x = nullptr;
  const float* multiplier = nullptr;
  const float* d_out = nullptr;
  float* result = nullptr;  // out, or dx
  float* d_multiplier = nullptr;
};

template <Activation Kind>
ST_INLINE void activate_as(Row row) {
  if (row.d_out == nullptr && row.multiplier == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < row.count; ++i) row.result[i] = evaluate<Kind>(row.x[i]).value;
  } else if (row.d_out == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < row.count; ++i) {
      row.result[i] = evaluate<Kind>(row.x[i]).value * row.multiplier[i];
    }
  } else if (row.multiplier == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < row.count; ++i) {
      row.result[i] = evaluate<Kind>(row.x[i]).slope * row.d_out[i];
    }
  } else {
#pragma omp simd
    for (int64_t i = 0; i < row.count; ++i) {
      const float x = row.x[i];
      const float d_out = row.d_out[i];
      row.result[i] = evaluate<Kind>(x).slope * row.multiplier[i] * d_out;
      row.d_multiplier[i] = evaluate<Kind>(x).value * d_out;
    }
  }
}

ST_VECTORIZED void activate(Activation kind, const Row& row) {
  switch (kind) {
    case Activation::Silu:
      activate_as<Activation::Silu>(row);
      break;
    case Activation::Gelu:
      activate_as<Activation::Gelu>(row);
      break;
    case Activation::GeluTanh:
      activate_as<Activation::GeluTanh>(row);
      break;
    case Activation::Relu:
      activate_as<Activation::Relu>(row);
      break;
    case Activation::Tanh:
      activate_as<Activation::Tanh>(row);
      break;
    case Activation::Sigmoid:
      activate_as<Activation::Sigmoid>(row);
      break;
  }
}

// Writes `count` values of a row's gated activation, from column `first` on, before its weight.
void gate(const GateArgs& args, int64_t row, int64_t first, int64_t count, float* out) {
  const float* x = view(args.x)[row];
  if (args.clamped.limit == 0) {
    return activate(args.kind, {.count = count,
                                .x = x + first,
                                .multiplier = view(args.multiplier)[row] + first,
                                .result = out});
  }
  for (int64_t i = first; i < first + count; ++i)
    out[i - first] = args.clamped.at(x[2 * i], x[2 * i + 1]).value;
}

void gate_backward(const GateArgs& args, const GateGrads& grads, int64_t row, float weight) {
  const float* x = view(args.x)[row];
  const float* d_out = view(args.out)[row];
  float* dx = view(grads.dx)[row];
  if (args.clamped.limit == 0) {
    float* d_multiplier = view(grads.d_multiplier)[row];
    activate(args.kind, {args.out.cols, x, view(args.multiplier)[row], d_out, dx, d_multiplier});
    scale_and_add(d_multiplier, weight, nullptr, d_multiplier, args.out.cols);
  } else {
    for (int64_t i = 0; i < args.out.cols; ++i) {
      const ClampedGate::Point point = args.clamped.at(x[2 * i], x[2 * i + 1]);
      dx[2 * i] = point.by_gate * d_out[i];
      dx[2 * i + 1] = point.by_multiplier * d_out[i];
    }
  }
  scale_and_add(dx, weight, nullptr, dx, grads.dx.cols);
}

}  // namespace

void CpuKernels::activation(const ActivationArgs& args) {
  ST_ASSERT(!args.rounded.values);
  const View x = view(args.x);
  const View multiplier = view(args.multiplier);
  const View out = view(args.out);
  parallel_for(x.rows, kWorkPerElement * x.cols, [&](int64_t row) {
    activate(args.kind,
             {.count = x.cols, .x = x[row], .multiplier = multiplier[row], .result = out[row]});
  });
  if (args.next != nullptr) lora_down(args.out, {args.next, 1}, args.thin);
}

void CpuKernels::activation_backward(const ActivationBackwardArgs& args) {
  ST_ASSERT(!args.rounded.values);
  const View x = view(args.x);
  const View multiplier = view(args.multiplier);
  // This goes first, since the gradients may take the inputs' place.
  if (args.next != nullptr && args.next->adapter.lora_rank > 0) {
    const Adapter& adapter = args.next->adapter;
    const View d_thin = view(args.d_thin).column_range(0, adapter.lora_rank);
    add_down_grad(adapter, d_thin, x.cols, [&](int64_t row, int64_t column, View tile) {
      for (int64_t i = 0; i < tile.rows; ++i) {
        activate(args.kind, {.count = tile.cols,
                             .x = x[row + i] + column,
                             .multiplier = multiplier.column_range(column, tile.cols)[row + i],
                             .result = tile[i]});
      }
    });
  }

  const View d_out = view(args.d_out);
  const View dx = view(args.dx);
  const View d_multiplier = view(args.d_multiplier);
  parallel_for(x.rows, kWorkPerElement * x.cols, [&](int64_t row) {
    activate(args.kind, {x.cols, x[row], multiplier[row], d_out[row], dx[row], d_multiplier[row]});
  });
  for (int64_t index = 0; index < std::ssize(args.previous); ++index) {
    lora_up_backward(index == 0 ? args.dx : args.d_multiplier, args.previous.subspan(index, 1),
                     args.previous_thin.column_range(index * kThinMultiple, kThinMultiple),
                     args.previous_d_thin.column_range(index * kThinMultiple, kThinMultiple));
  }
}

void CpuKernels::gate_experts(const GateArgs& args) {
  parallel_for(args.out.rows, kWorkPerElement * args.out.cols, [&](int64_t choice) {
    const auto [row, token, expert] = args.place_of(choice);
    float* out = view(args.out)[row];
    gate(args, row, 0, args.out.cols, out);
    scale_and_add(out, args.weight(view(args.weights)[token][expert]).value, nullptr, out,
                  args.out.cols);
  });
}

void CpuKernels::gate_experts_backward(const GateArgs& args, const GateGrads& grads) {
  clear(view(grads.d_weights));
  parallel_for(args.out.rows, 2 * kWorkPerElement * args.out.cols, [&](int64_t choice) {
    const auto [row, token, expert] = args.place_of(choice);
    const GateArgs::Weight weight = args.weight(view(args.weights)[token][expert]);
    std::array<float, Tile::kCols> gated;
    for (int64_t first = 0; first < args.out.cols; first += Tile::kCols) {
      const int64_t count = std::min(Tile::kCols, args.out.cols - first);
      gate(args, row, first, count, gated.data());
      view(grads.d_weights)[token][expert] +=
          weight.slope * dot(gated.data(), view(args.out)[row] + first, count);
    }
    gate_backward(args, grads, row, weight.value);
  });
}

}  // namespace shardtune::cpu
