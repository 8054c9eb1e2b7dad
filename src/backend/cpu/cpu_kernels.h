#pragma once
// The kernels of the CPU back end, in fp32. Each runs at once, and gives the same bits whenever
// it is run again with the same number of threads.

#include "backend/backend.h"

namespace shardtune::cpu {

class CpuKernels : public Backend {
 public:
  // rows.cpp
  void add(Matrix x, float scale, Matrix addend, Matrix out) final;
  void pick_rows(Matrix x, const int32_t* indices, Matrix out) final;
  void place_rows(Matrix x, const int32_t* indices, bool clear, Matrix out) final;
  void scale_rows(Matrix x, const float* factors, Matrix out) final;
  void embed(const EmbedArgs& args) final;
  void embed_backward(const int32_t* ids, const float* row_scales, int32_t frozen_id, Matrix dy,
                      float* table_grad) final;
  void rope(const RopeArgs& args) final;
  void fill_normal(Matrix values, float deviation, uint64_t key) final;

  // norm.cpp
  void norm(const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded) final;
  void norm_backward(const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                     Fp8Rows rounded) final;
  void norm_weight_backward(const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                            float* bias_grad) final;

  // lora.cpp
  void lora_down(Matrix x, LinearParts parts, Matrix thin) final;
  void lora_up_backward(Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) final;
  void lora_down_backward(Matrix x, LinearParts parts, Matrix d_thin) final;
  void drop(Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out) final;

  // linear.cpp
  void unpack_linear(const UnpackArgs& args) final;
  void linear(const LinearArgs& args) final;
  void linear_backward(const LinearArgs& args) final;
  void linear_weight_backward(Matrix x, Matrix dy, float* weight_grad, float* bias_grad) final;
  void quantize(Matrix values, const PackedLayout& layout, std::byte* packed,
                Workspace workspace) final;

  // adapters.cpp
  void row_norms(const LinearPart& part, float* norms) final;
  void rescale(const RescaleArgs& args) final;
  void rescale_backward(const RescaleArgs& args) final;
  void embed_adapter(const EmbedAdapterArgs& args) final;
  void swap_columns(const SwapColumnsArgs& args) final;

  // activation.cpp
  void activation(const ActivationArgs& args) final;
  void activation_backward(const ActivationBackwardArgs& args) final;
  void gate_experts(const GateArgs& args) final;
  void gate_experts_backward(const GateArgs& args, const GateGrads& grads) final;

  // attention.cpp
  void attention(const AttentionArgs& args) final;
  void attention_backward(const AttentionArgs& args, const AttentionGrads& grads) final;

  // loss.cpp
  void loss(const LossArgs& args) final;

  // sample.cpp
  void sample(const SampleArgs& args) final;

  // examples.cpp
  void segment_sum(const SegmentSumArgs& args) final;
  void segment_sum_backward(const SegmentSumArgs& args) final;
  void formula(const FormulaArgs& args) final;

  // routing.cpp
  void route(Matrix logits, const Routes& routes) final;
  void weigh_experts(const WeighArgs& args) final;
  void weigh_experts_backward(const WeighArgs& args, Matrix d_logits) final;
  void balance_loss(const BalanceArgs& args) final;

  // experts.cpp
  void expert_linear(const ExpertLinearArgs& args) final;
  void expert_lora_down(const Routes& routes, const ExpertRows& wide, const ExpertFactor& factor,
                        float scale, Matrix thin, Workspace workspace) final;
  void expert_lora_gradient(const Routes& routes, Matrix thin, const ExpertRows& wide,
                            const ExpertFactor& gradient) final;

  // delta.cpp
  void convolve(const ConvolveArgs& args) final;
  void delta_rule(const DeltaArgs& args) final;
  void delta_rule_backward(const DeltaArgs& args, const DeltaGrads& grads) final;

  // update.cpp
  void prepare_update(const PrepareUpdateArgs& args) final;
  void update(const UpdateArgs& args) final;
};

}  // namespace shardtune::cpu
