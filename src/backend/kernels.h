#pragma once
// The kernels that every back end has. A call is queued on the current lane, allocates nothing
// and never waits. kernel_args.h has the conventions.

#include "backend/adapter_args.h"
#include "backend/delta_args.h"
#include "backend/expert_args.h"
#include "backend/kernel_args.h"
#include "backend/sample_args.h"

namespace shardtune {

class Kernels {
 public:
  virtual ~Kernels() = default;

  // out = scale * x + addend. The addend is optional, and out may alias either.
  // out may be f32 whatever x is. Any width and alignment will do.
  virtual void add(Matrix x, float scale, Matrix addend, Matrix out) = 0;
  // out[i] = x[indices[i]], or zeros for a negative index. Rows of f32 may have any width and
  // alignment, and keep their bits.
  virtual void pick_rows(Matrix x, const int32_t* indices, Matrix out) = 0;
  // out[indices[i]] = x[i] for the indices that are not negative, which must be distinct.
  // The other rows of out become zero if `clear`, and are left alone if not.
  virtual void place_rows(Matrix x, const int32_t* indices, bool clear, Matrix out) = 0;
  // out[i] = factors[i] * x[i]. out may alias x.
  virtual void scale_rows(Matrix x, const float* factors, Matrix out) = 0;

  // A negative id stands for a row of zeros.
  virtual void embed(const EmbedArgs& args) = 0;
  // table_grad[ids[i]] += dy[i] * row_scales[i], but for the row `frozen_id` (-1 for none).
  virtual void embed_backward(const int32_t* ids, const float* row_scales, int32_t frozen_id,
                              Matrix dy, float* table_grad) = 0;

  // In both directions `rounded` is an optional copy of the result, for a norm of whole rows.
  virtual void norm(const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded) = 0;
  // dx = the gradient of x + the optional addend. dx may alias dy or the addend.
  virtual void norm_backward(const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                             Fp8Rows rounded) = 0;
  // For a norm that is trained whole. bias_grad is optional.
  virtual void norm_weight_backward(const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                                    float* bias_grad) = 0;

  // For each adapter: thin = dropout(x) * a^T.
  virtual void lora_down(Matrix x, LinearParts parts, Matrix thin) = 0;
  // Does once what each product with these frozen weights would otherwise do again.
  virtual void unpack_linear(const UnpackArgs& args) = 0;
  // For each part: out = in * weight^T + bias + scale * thin * b^T. Then adds the addend.
  virtual void linear(const LinearArgs& args) = 0;
  // For each adapter: d_thin = scale * dy * b, and b_grad += scale * dy^T * thin.
  virtual void lora_up_backward(Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) = 0;
  // For each adapter: a_grad += d_thin^T * dropout(x).
  virtual void lora_down_backward(Matrix x, LinearParts parts, Matrix d_thin) = 0;
  // out = addend + the sum over parts of in * weight + dropout(thin * a).
  virtual void linear_backward(const LinearArgs& args) = 0;
  // For a linear that is trained whole: weight_grad += dy^T * x, bias_grad += dy's column sums.
  // bias_grad is optional.
  virtual void linear_weight_backward(Matrix x, Matrix dy, float* weight_grad,
                                      float* bias_grad) = 0;

  // The norm of each row of weight + scale * b * a. Two calls give the same bits.
  virtual void row_norms(const LinearPart& part, float* norms) = 0;
  virtual void rescale(const RescaleArgs& args) = 0;
  // The norms count as constants.
  virtual void rescale_backward(const RescaleArgs& args) = 0;
  virtual void embed_adapter(const EmbedAdapterArgs& args) = 0;
  virtual void swap_columns(const SwapColumnsArgs& args) = 0;

  virtual void activation(const ActivationArgs& args) = 0;
  virtual void activation_backward(const ActivationBackwardArgs& args) = 0;
  virtual void rope(const RopeArgs& args) = 0;
  virtual void attention(const AttentionArgs& args) = 0;
  // `args` is as the forward pass left it, with a workspace of its own.
  virtual void attention_backward(const AttentionArgs& args, const AttentionGrads& grads) = 0;
  virtual void loss(const LossArgs& args) = 0;
  virtual void sample(const SampleArgs& args) = 0;
  virtual void segment_sum(const SegmentSumArgs& args) = 0;
  // Writes `rows` from `sums`. Those past the last segment become zero.
  virtual void segment_sum_backward(const SegmentSumArgs& args) = 0;
  virtual void formula(const FormulaArgs& args) = 0;

  // Fills in `routes` with each token's experts of the largest logits.
  virtual void route(Matrix logits, const Routes& routes) = 0;
  virtual void weigh_experts(const WeighArgs& args) = 0;
  virtual void weigh_experts_backward(const WeighArgs& args, Matrix d_logits) = 0;
  virtual void expert_linear(const ExpertLinearArgs& args) = 0;
  // thin = scale * wide * factor^T, with each routed row's own expert.
  virtual void expert_lora_down(const Routes& routes, const ExpertRows& wide,
                                const ExpertFactor& factor, float scale, Matrix thin,
                                Workspace workspace) = 0;
  // gradient += thin^T * wide, over each expert's rows.
  virtual void expert_lora_gradient(const Routes& routes, Matrix thin, const ExpertRows& wide,
                                    const ExpertFactor& gradient) = 0;
  virtual void gate_experts(const GateArgs& args) = 0;
  virtual void gate_experts_backward(const GateArgs& args, const GateGrads& grads) = 0;
  virtual void balance_loss(const BalanceArgs& args) = 0;
  // out = dropout(x). Row i takes the mask of key_rows[i], or its own if that is null. out may
  // alias x.
  virtual void drop(Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out) = 0;

  virtual void convolve(const ConvolveArgs& args) = 0;
  virtual void delta_rule(const DeltaArgs& args) = 0;
  virtual void delta_rule_backward(const DeltaArgs& args, const DeltaGrads& grads) = 0;

  // Measures the gradient, decides whether the step counts, and fills in the state.
  virtual void prepare_update(const PrepareUpdateArgs& args) = 0;
  // Updates the parameters unless the step is skipped. Clears the gradients either way.
  virtual void update(const UpdateArgs& args) = 0;

  // Element i of the contiguous `values` becomes deviation * random_normal(key, i).
  virtual void fill_normal(Matrix values, float deviation, uint64_t key) = 0;
  // As quantize() in quant/quantize.h, on contiguous f32, bf16 or f16 `values`.
  virtual void quantize(Matrix values, const PackedLayout& layout, std::byte* packed,
                        Workspace workspace) = 0;
};

// The workspace that Kernels::quantize needs.
inline int64_t quantize_workspace_bytes(const PackedLayout& layout) {
  return 256 + (layout.double_quant ? 4 * ceil_div(layout.rows * layout.cols, layout.group) : 0);
}

}  // namespace shardtune
