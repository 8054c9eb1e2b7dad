#pragma once
// The arguments of the kernels in kernels.h.
//
// Activations and their gradients are in the target's dtype; weights that are not PackedMatrix are
// f32. Pointers are to device memory. A `*_grad` weight gradient is added to, and every other
// output is overwritten in full. On a GPU, activations start on 16 bytes, and their strides and
// widths are multiples of 8, but for the width of a head's logits.

#include <cmath>
#include <cstdint>
#include <span>

#include "backend/dropout.h"
#include "backend/matrix.h"
#include "core/math.h"
#include "quant/packed.h"

namespace shardtune {

struct EmbedArgs {
  const int32_t* ids = nullptr;       // [rows]
  const float* row_scales = nullptr;  // [rows], optional
  PackedMatrix table;                 // Dense
  Matrix addend;                      // optional; out may alias it
  Matrix out;                         // table[id] * scale + addend
};

// A result in FP8 (e4m3, with the dtype U8), for the product that reads it. Row i stands for
// values[i] * scales[i]. Only a GPU that multiplies in FP8 writes one, and only from 16 bits.
struct Fp8Rows {
  Matrix values;
  float* scales = nullptr;
};

enum class NormKind : uint8_t { Rms, Layer };

// Normalizes each run of `width` columns on its own: a whole row, or each head in it.
struct Norm {
  NormKind kind = NormKind::Rms;
  int64_t width = 0;
  float epsilon = 0;
  const float* gain = nullptr;  // [width]
  const float* bias = nullptr;  // [width], optional
};

// LoRA on one linear: y += scale * dropout(x) * a^T * b^T.
struct Adapter {
  int64_t lora_rank = 0;  // 0 where the linear has none
  float scale = 0;
  const float* a = nullptr;  // [lora_rank, in]
  const float* b = nullptr;  // [out, lora_rank]
  float* a_grad = nullptr;
  float* b_grad = nullptr;
  Dropout dropout;
};

// One of the linears that share an input. Their outputs lie side by side, in order.
struct LinearPart {
  PackedMatrix weight;          // [out, in]
  const float* bias = nullptr;  // [out], optional
  Adapter adapter;
};
using LinearParts = std::span<const LinearPart>;
inline constexpr size_t kMostParts = 4;

// A "thin" matrix is f32 [rows, sum of thin_width(lora_rank)], with stride == cols. It holds the
// adapters' rank-sized activations side by side, each padded with zeros.
inline constexpr int64_t kThinMultiple = 16;
constexpr int64_t thin_width(int64_t lora_rank) { return round_up(lora_rank, kThinMultiple); }

struct LinearArgs {
  LinearParts parts;
  // x, or dy in the backward pass. Each row has round_up(cols, 8) + thin.cols columns of room,
  // and the kernel may overwrite those past `cols` to fold LoRA into the product.
  Matrix in;
  Matrix thin;    // lora_down's result, or lora_up_backward's; empty without adapters
  Matrix addend;  // optional; out may alias it
  Matrix out;     // has room for round_up(cols, 8) columns
  bool fp8 = false;
  Workspace workspace;
  // The call does lora_down too, and `thin` is only room for that.
  bool decoding = false;
  // Optional: what unpack_linear made of `parts`. The kernel writes the adapters in beside that.
  Workspace unpacked;
  // Given if `in` is the values of an Fp8Rows. The kernel may rewrite a row under a larger scale.
  float* in_scales = nullptr;
};

struct UnpackArgs {
  LinearParts parts;
  bool backward = false;  // Only FP8 needs a result for each direction.
  bool fp8 = false;
  Workspace unpacked;
};

enum class Activation : uint8_t { Silu, Gelu, GeluTanh, Relu, Tanh, Sigmoid };

// The highest rank of a `next` adapter that costs no further pass over memory.
inline constexpr int64_t kMostFusedRank = 64;

// out = f(x), or f(x) * multiplier in a gated feed-forward layer.
struct ActivationArgs {
  Activation kind = Activation::Silu;
  Matrix x;
  Matrix multiplier;  // optional
  Matrix out;
  // Optional: also does lora_down(out, {*next}, thin) while `out` is at hand.
  const LinearPart* next = nullptr;
  Matrix thin;
  Fp8Rows rounded;  // Optional, with a `next` of a rank up to kThinMultiple: replaces `out`.
};

struct ActivationBackwardArgs {
  Activation kind = Activation::Silu;
  Matrix x;
  Matrix multiplier;
  Matrix d_out;
  Matrix dx;            // may alias x
  Matrix d_multiplier;  // may alias multiplier
  // Optional: also does lora_down_backward(out, {*next}, d_thin), so `out` need not be kept.
  const LinearPart* next = nullptr;
  Matrix d_thin;
  // Optional, with `next`: the linears that gave x and the multiplier, one each. Also does their
  // lora_up_backward, from dx and d_multiplier. No rank may then be over kThinMultiple.
  LinearParts previous;
  Matrix previous_thin;
  Matrix previous_d_thin;
  Fp8Rows rounded;  // Optional, with `previous`: replaces dx and d_multiplier, side by side.
};

// Rotates element i of each head with element i + pairs(), by position * frequencies[i].
struct RopeArgs {
  int64_t head_dim = 0;
  const int32_t* positions = nullptr;  // [rows]
  const float* frequencies = nullptr;  // [tables, pairs()]
  float magnitude = 1;                 // multiplies cos and sin
  bool inverse = false;                // rotates the other way, which is the backward pass
  Matrix q, k;                         // k is optional
  Matrix q_out, k_out;                 // may alias q and k
  int64_t unturned = 0;                // how many values at the end of each head are only copied
  const int32_t* tables = nullptr;     // [rows], optional: which frequencies each row takes

  ST_HOST_DEVICE int64_t pairs() const { return (head_dim - unturned) / 2; }
  ST_HOST_DEVICE const float* frequencies_of(int64_t row) const {
    return frequencies + (tables != nullptr ? tables[row] * pairs() : 0);
  }
};

// What attention computes, whatever the batch. A segment's queries are the last rows of its keys:
// query i stands at position p = i + keys - queries. It sees key j unless (causal and j > p) or
// (window and |p - j| >= window). A query that sees nothing gives zeros.
struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  float scale = 1;  // positive
  bool causal = false;
  int64_t window = 0;      // 0 for none
  int64_t bias_reach = 0;  // 0 for no relative bias
  bool cached = false;     // keys come from a decoding cache; there is no backward pass
  float soft_cap =
      0;  // a score s becomes soft_cap * tanh(s / soft_cap); 0 for none, as with a bias
  bool has_sinks = false;
  bool has_prefix = false;  // a causal segment that is not cached may have more keys than queries

  bool operator==(const AttentionShape&) const = default;
};

// Upper bounds on a batch. Every segment may be shorter, or empty, unless `are_exact`.
struct AttentionBounds {
  int64_t segments = 0;
  int64_t query_rows = 0;
  int64_t key_rows = 0;
  int64_t longest_query = 0;
  int64_t longest_key = 0;
  bool are_exact = false;  // All segments have the longest length, and no row is spare.

  bool operator==(const AttentionBounds&) const = default;
};

inline constexpr int32_t kPageRows = 16;

// Where cached keys and values lie: key j of a segment is in the page that entry j / kPageRows of
// the segment's row names.
struct PageTable {
  const int32_t* pages = nullptr;
  int64_t stride = 0;

  ST_HOST_DEVICE int64_t row_of(int64_t segment, int32_t key) const {
    return (int64_t{pages[(segment * stride) + (key / kPageRows)]} * kPageRows) + (key % kPageRows);
  }
};

struct AttentionArgs {
  AttentionShape shape;
  AttentionBounds bounds;
  const int32_t* query_offsets = nullptr;  // [segments + 1]
  const int32_t* key_offsets = nullptr;    // [segments + 1]
  // [2 * bias_reach + 1, heads]: row clamp(j - p, -reach, reach) + reach is added to the score.
  const float* bias = nullptr;
  const float* sinks = nullptr;  // [heads]: one more score in every softmax, whose value is zero
  Matrix q, k, v;
  Matrix out;  // rows past the last segment become zero
  // [query rows, heads]: log sum exp of the scores. With exact bounds, in the kernel's own order.
  float* log_sums = nullptr;
  Workspace workspace;
  // If cached. key_offsets then only counts the keys, and bounds.key_rows bounds their total.
  PageTable cache;
};

// Rows past the last segment become zero.
struct AttentionGrads {
  Matrix d_out;
  Matrix dq, dk, dv;
};

// The scalars of a training step. They live on the device, so a captured graph serves every step.
struct StepState {
  // Written by the host before each step.
  float learning_rate = 0;
  float inverse_term_count = 1;  // the loss is a mean of this many terms, over the global batch
  // Carried from step to step.
  float loss_scale = 1;
  int32_t steps_since_overflow = 0;
  int32_t updates = 0;  // those applied; Adam's t
  // Written by prepare_update.
  int32_t skipped = 0;  // the loss or a gradient was not finite
  float loss_sum = 0;
  float grad_norm = 0;    // before clipping
  float grad_factor = 0;  // undoes the loss scale and clips

  // The gradient of one term of the loss, where the backward pass begins.
  ST_HOST_DEVICE float gradient_seed() const { return loss_scale * inverse_term_count; }
};

inline constexpr int32_t kNoLabel = -100;
inline constexpr int32_t kNoPrediction = -1;

// Logit is no loss but the one logit itself, for a head whose output feeds a formula. Binary is
// the mean over classes of each one's own cross-entropy.
enum class LossKind : uint8_t { CrossEntropy, SquaredError, Logit, Binary };

struct LossAndSlope {
  float loss = 0;
  float slope = 0;
};

// `target` is 0 for a class that the row lacks, and otherwise that class's weight.
ST_HOST_DEVICE inline LossAndSlope binary_loss(float logit, float target) {
  const float wrong = target > 0 ? -logit : logit;
  const float loss = fmaxf(wrong, 0) + log1pf(expf(-fabsf(wrong)));
  const float chance = 1 / (1 + expf(-wrong));
  return target > 0 ? LossAndSlope{target * loss, -target * chance} : LossAndSlope{loss, chance};
}

// The columns of LossArgs::details. All are 0 in a row with no label, and `kCounted` is 1
// elsewhere.
enum RowDetail : uint8_t { kCounted, kCorrect, kEntropy, kMeanLogit, kRowDetails };

struct LossArgs {
  LossKind kind = LossKind::CrossEntropy;
  Matrix logits;                    // [rows, classes]; one column for SquaredError and Logit
  const int32_t* labels = nullptr;  // [rows]; a row with kNoLabel has no loss and no gradient
  const float* targets = nullptr;   // [rows, classes], for SquaredError and Binary
  float* row_losses = nullptr;      // [rows], optional
  // [rows], optional: the first largest logit, or kNoPrediction if the softmax is not finite.
  int32_t* predictions = nullptr;
  float* details = nullptr;   // [rows, kRowDetails], optional, for CrossEntropy
  float* loss_sum = nullptr;  // optional; the losses are added to it, times row_factor()
  // Logits become their gradient times gradient_factor(), with zeros up to round_up(classes, 8).
  bool differentiates = false;
  const StepState* state = nullptr;    // optional
  const float* row_factors = nullptr;  // [rows], optional
  // For CrossEntropy: a logit x counts as soft_cap * tanh(x / soft_cap). 0 for none.
  float soft_cap = 0;
  float temperature = 1;  // for CrossEntropy; it divides the logits, after the cap

  ST_HOST_DEVICE float row_factor(int64_t row) const {
    return row_factors != nullptr ? row_factors[row] : 1;
  }
  ST_HOST_DEVICE float gradient_factor(int64_t row) const {
    return (state != nullptr ? state->gradient_seed() : 1) * row_factor(row) / temperature;
  }
};

// Sums over runs of rows, in f32: out[s] = the sum of weights[i] * x[i], for i in segment s.
struct SegmentSumArgs {
  Matrix rows;                       // x, or its gradient
  const float* weights = nullptr;    // [rows], optional
  const int32_t* offsets = nullptr;  // [segments + 1]
  Matrix sums;                       // out, or its gradient
};

struct FormulaArgs;  // in formula.h

inline constexpr int32_t kLossScaleGrowthSteps = 2000;
inline constexpr int64_t kPrepareUpdateWorkspaceBytes = 16 * kKiB;

struct PrepareUpdateArgs {
  const float* grads = nullptr;
  int64_t count = 0;
  float* loss_sum = nullptr;  // moved into the state, and cleared
  float max_grad_norm = 0;    // 0 for no clipping
  // Halve the loss scale on a skipped step; double it after kLossScaleGrowthSteps good ones.
  bool dynamic_loss_scale = false;
  StepState* state = nullptr;
  Workspace workspace;
};

enum class UpdateRule : uint8_t { Sgd, AdamW, AdamW8Bit };
inline constexpr int64_t kMomentBlock = 256;

// Sgd and AdamW follow torch.optim; AdamW8Bit follows bitsandbytes.
struct UpdateArgs {
  UpdateRule rule = UpdateRule::AdamW;
  int64_t count = 0;  // a multiple of kMomentBlock
  float* params = nullptr;
  float* grads = nullptr;
  void* first_moments = nullptr;   // f32, or for AdamW8Bit codes of the signed dynamic map
  void* second_moments = nullptr;  // f32, or codes of the unsigned one
  float* first_scales = nullptr;   // AdamW8Bit: [count / kMomentBlock]
  float* second_scales = nullptr;
  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  bool decay_after_update = false;  // bitsandbytes' order
  const StepState* state = nullptr;
};

}  // namespace shardtune
