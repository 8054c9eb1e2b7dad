#pragma once
// The arguments of the kernels for mixtures of experts. kernel_args.h has the conventions.
//
// Each token chooses `choices` experts, and each choice is one routed row. Routed rows are sorted
// by expert and then by token, so their count is fixed and only the experts' offsets vary.

#include <cmath>

#include "backend/kernel_args.h"

namespace shardtune {

// A view of one array of integers.
struct Routes {
  int64_t tokens = 0;
  int64_t choices = 0;
  int64_t experts = 0;
  int32_t* data = nullptr;

  static constexpr int64_t kIntegersPerChoice = 3;
  ST_HOST_DEVICE int64_t rows() const { return tokens * choices; }
  int64_t integers() const { return kIntegersPerChoice * rows() + experts + 1; }

  ST_HOST_DEVICE int32_t* expert_of_choice() const { return data; }           // [tokens, choices]
  ST_HOST_DEVICE int32_t* row_of_choice() const { return data + rows(); }     // [tokens, choices]
  ST_HOST_DEVICE int32_t* token_of_row() const { return data + 2 * rows(); }  // [rows]
  ST_HOST_DEVICE int32_t* offsets() const { return data + 3 * rows(); }       // [experts + 1]

  ST_HOST_DEVICE bool chooses(int64_t token, int64_t expert) const {
    bool found = false;
    for (int64_t j = 0; j < choices; ++j)
      found |= expert_of_choice()[token * choices + j] == expert;
    return found;
  }
};

// The larger, the sooner an expert is chosen. No two tie, and even NaN has its place, so a
// diverged run still gets valid routes.
ST_HOST_DEVICE inline uint64_t preference(uint32_t logit_bits, uint32_t expert) {
  const uint32_t ordered = logit_bits >> 31 != 0 ? ~logit_bits : logit_bits | 1U << 31;
  return uint64_t{ordered} << 32 | (INT32_MAX - expert);
}
ST_HOST_DEVICE inline int32_t expert_with(uint64_t preference) {
  return INT32_MAX - static_cast<int32_t>(preference & INT32_MAX);
}

enum class Weighing : uint8_t {
  AmongChosen,  // the softmax over a token's chosen experts
  AmongAll,     // the softmax over all, kept for the chosen ones
  Everything,   // the whole softmax
  Counts,       // 1 for the chosen ones; it has no gradient
};

// A weight for each token and expert, which is 0 where none is kept. Both matrices are
// [tokens, experts], and `weights` may be f32.
struct WeighArgs {
  Weighing kind = Weighing::AmongChosen;
  Routes routes;
  Matrix logits;
  Matrix weights;  // or their gradient, in the backward pass

  ST_HOST_DEVICE bool is_in_softmax(int64_t token, int64_t expert) const {
    return kind != Weighing::AmongChosen || routes.chooses(token, expert);
  }
  ST_HOST_DEVICE bool is_kept(int64_t token, int64_t expert) const {
    return kind == Weighing::Everything || routes.chooses(token, expert);
  }
};

// One of LoRA's two factors for every expert, in f32: A, or B transposed.
struct ExpertFactor {
  float* data = nullptr;
  int64_t lora_rank = 0;  // 0 for none
  int64_t cols = 0;
  int64_t expert_stride = 0;
  int64_t rank_stride = 0;

  ST_HOST_DEVICE float* row(int64_t expert, int64_t rank) const {
    return data + expert * expert_stride + rank * rank_stride;
  }
};

// The wide side of a product: routed rows, or the tokens that they stand for.
struct ExpertRows {
  Matrix matrix;
  bool by_token = false;

  ST_HOST_DEVICE int64_t row_for(const Routes& routes, int64_t routed_row) const {
    return by_token ? routes.token_of_row()[routed_row] : routed_row;
  }
};

// The sizes of one call of expert_linear or expert_lora_down.
struct ExpertShape {
  int64_t rows = 0;  // routed
  int64_t experts = 0;
  int64_t lora_rank = 0;
  int64_t cols = 0;   // of the factor, and of expert_linear's result
  int64_t depth = 0;  // of the sum over the weights; 0 if there are none
  bool sums_rows = false;
};

inline constexpr size_t kMostExpertParts = 2;

// out = in * weight^T + bias + thin * factor, with each routed row's own expert. The backward pass
// multiplies by the weight itself. Where `in` is not by token, `out` is: the sum of a token's rows.
// Here a thin matrix is in the activations' type, with thin_width(lora_rank) columns.
struct ExpertLinearArgs {
  Routes routes;
  // The first expert's, whose outputs lie side by side. Each later expert's follow in memory.
  // Empty for LoRA's term alone.
  std::span<const PackedMatrix> parts;
  bool backward = false;
  const float* bias = nullptr;  // [experts, out], optional
  ExpertRows in;
  Matrix thin;
  ExpertFactor factor;
  Matrix addend;  // optional, if out is by token; out may alias it
  Matrix out;
  Workspace workspace;

  ExpertShape shape() const {
    return {routes.rows(),
            routes.experts,
            factor.lora_rank,
            out.cols,
            parts.empty() ? 0 : in.matrix.cols,
            !in.by_token};
  }
  int64_t expert_bytes() const {
    int64_t bytes = 0;
    for (const PackedMatrix& part : parts) bytes += packed_bytes(part.layout);
    return bytes;
  }
};

// gpt-oss's gate. Its input has the gate in even columns, and the multiplier in odd ones.
struct ClampedGate {
  float limit = 0;  // 0 for an ordinary gate
  float steepness = 0;

  struct Point {
    float value, by_gate, by_multiplier;
  };
  ST_HOST_DEVICE Point at(float gate, float multiplier) const {
    const float g = gate > limit ? limit : gate;
    const float u = (multiplier > limit ? limit : multiplier < -limit ? -limit : multiplier) + 1;
    const float s = 1 / (1 + expf(-steepness * g));
    return {g * s * u, gate > limit ? 0 : u * s * (1 + steepness * g * (1 - s)),
            fabsf(multiplier) > limit ? 0 : g * s};
  }
};

// out = weight * f(x) * multiplier, for each routed row. Weighing a row here, before the linear
// that follows, saves keeping that linear's wider output.
struct GateArgs {
  Activation kind = Activation::Silu;
  ClampedGate clamped;
  // Without `data` the rows are a shared expert's tokens, and weigh sigmoid(weights[row, 0]).
  Routes routes;
  Matrix x;
  Matrix multiplier;  // empty with a clamped gate
  Matrix weights;
  Matrix out;  // or its gradient, in the backward pass

  struct Place {
    int64_t row, token, expert;
  };
  ST_HOST_DEVICE Place place_of(int64_t choice) const {
    if (routes.data == nullptr) return {choice, choice, 0};
    return {routes.row_of_choice()[choice], choice / routes.choices,
            routes.expert_of_choice()[choice]};
  }
  struct Weight {
    float value, slope;
  };
  ST_HOST_DEVICE Weight weight(float given) const {
    if (routes.data != nullptr) return {given, 1};
    const float value = 1 / (1 + expf(-given));
    return {value, value * (1 - value)};
  }
};

// Each may alias its input, but for d_weights. On a GPU a shared expert's one column of that is
// followed by zeros, up to eight.
struct GateGrads {
  Matrix dx, d_multiplier, d_weights;
};

// loss_sum += the sum of factors[s] * counts[s] . shares[s], over segments. All are f32.
struct BalanceArgs {
  Matrix counts;
  Matrix shares;
  const float* factors = nullptr;
  const StepState* state = nullptr;
  float* loss_sum = nullptr;
  Matrix d_shares;
};

}  // namespace shardtune
