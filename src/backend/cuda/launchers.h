#pragma once
// Our own kernels. Each launcher queues work on a stream and never synchronizes. Those that have a
// namesake in backend/kernels.h keep its contract.

#include <array>

#include "backend/cuda/runtime.h"
#include "backend/cuda/workspace.h"
#include "backend/kernels.h"

namespace shardtune::cuda {

using Stream = cudaStream_t;

// rows.cu
void add(Stream stream, Matrix x, float scale, Matrix addend, Matrix out);
void pick_rows(Stream stream, Matrix x, const int32_t* indices, Matrix out);
void place_rows(Stream stream, Matrix x, const int32_t* indices, bool clear, Matrix out);
void scale_rows(Stream stream, Matrix x, const float* factors, Matrix out);
void embed(Stream stream, const EmbedArgs& args);
void embed_backward(Stream stream, const int32_t* ids, const float* row_scales, int32_t frozen_id,
                    Matrix dy, float* table_grad);
void add_column_sums(Stream stream, Matrix x, float* sums);
void clear(Stream stream, Matrix x);

// norm.cu
void norm(Stream stream, const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded);
void norm_backward(Stream stream, const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                   Fp8Rows rounded);
void norm_weight_backward(Stream stream, const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                          float* bias_grad);

// lora.cu
void lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin);
void lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin);
void lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin);

// masked_lora.cu: returns what a backward product must add. That is args.addend, or if adapters
// have dropout it is args.out, set to args.addend + dropout(thin * a).
Matrix with_masked_lora(Stream stream, const LinearArgs& args);

// adapters.cu
void row_norms(Stream stream, const LinearPart& part, float* norms);
void rescale(Stream stream, const RescaleArgs& args, bool backward);
void embed_adapter(Stream stream, const EmbedAdapterArgs& args);
void swap_columns(Stream stream, const SwapColumnsArgs& args);

// unpack.cu: fills pieces of `unpacked`. If `in` has rows, their spare columns take `thin`.
void unpack_for_product(Stream stream, const UnpackArgs& args, const UnpackedLinear& unpacked,
                        Pieces pieces, Matrix in, Matrix thin);

// few_rows/linear.cu: a whole linear, straight from the packed weights.
void multiply_few_rows(Stream stream, const LinearArgs& args);

// fp8.cu
// Precedes unpack_for_product.
void measure_weights(Stream stream, const UnpackArgs& args, Pieces pieces, Fp8Maxima* maxima);
// Both leave [in | thin] in FP8: the first from 16 bits, the second in place.
void round_input(Stream stream, Matrix in, Matrix thin, const Fp8Maxima* maxima, Fp8Rows rounded);
void append_thin(Stream stream, Fp8Rows in, Matrix thin, const Fp8Maxima* maxima);

// activation_fp8.cu: for arguments with `rounded`.
void activation_in_fp8(Stream stream, const ActivationArgs& args);
void activation_backward_in_fp8(Stream stream, const ActivationBackwardArgs& args);

void activation(Stream stream, const ActivationArgs& args);
void activation_backward(Stream stream, const ActivationBackwardArgs& args);
void rope(Stream stream, const RopeArgs& args);
void loss(Stream stream, const LossArgs& args);
void sample(Stream stream, const SampleArgs& args);
void prepare_update(Stream stream, const PrepareUpdateArgs& args);
void update(Stream stream, const UpdateArgs& args);

// examples.cu
void segment_sum(Stream stream, const SegmentSumArgs& args);
void segment_sum_backward(Stream stream, const SegmentSumArgs& args);
void evaluate_formula(Stream stream, const FormulaArgs& args);

// experts/routing.cu
void route(Stream stream, Matrix logits, const Routes& routes);
// The backward pass, if d_logits is given.
void weigh_experts(Stream stream, const WeighArgs& args, Matrix d_logits);
void balance_loss(Stream stream, const BalanceArgs& args);

// experts/rows.cu
// The backward pass, if `grads` is given.
void gate_experts(Stream stream, const GateArgs& args, const GateGrads& grads);
void drop(Stream stream, Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out);
// out = addend + the sum of each token's routed rows.
void sum_routed_rows(Stream stream, const Routes& routes, Matrix rows, Matrix addend, Matrix out);

// experts/linear.cu
void expert_linear(Stream stream, const ExpertLinearArgs& args);
void expert_lora_down(Stream stream, const Routes& routes, const ExpertRows& wide,
                      const ExpertFactor& factor, float scale, Matrix thin, Workspace workspace);

// experts/lora_gradient.cu
void expert_lora_gradient(Stream stream, const Routes& routes, Matrix thin, const ExpertRows& wide,
                          const ExpertFactor& gradient);

// delta/convolve.cu
void convolve(Stream stream, const ConvolveArgs& args);
// delta/rule.cu. The backward pass, if `grads` is given.
void delta_rule(Stream stream, const DeltaArgs& args, const DeltaGrads& grads);

// quantize.cu
void fill_normal(Stream stream, Matrix values, float deviation, uint64_t key);
void quantize(Stream stream, Matrix values, const PackedLayout& layout, std::byte* packed,
              Workspace workspace);

// attention/pass.cuh describes these. The pass over keys follows the pass over queries.
void flash_forward(Stream stream, const AttentionArgs& args, const AttentionScratch& scratch);
void flash_backward_queries(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                            const AttentionScratch& scratch);
void flash_backward_keys(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                         const AttentionScratch& scratch);

// attention/pages.cu: copies the cached keys and values to the rows that key_offsets gives them.
void gather_pages(Stream stream, const AttentionArgs& args, Matrix k, Matrix v);

// attention/one_query.cu: for cached segments of at most one query.
void attend_with_one_query(Stream stream, const AttentionArgs& args,
                           const AttentionScratch& scratch);

// attention/tiled.cu
void tiled_attention(Stream stream, const AttentionArgs& args);
void tiled_attention_backward(Stream stream, const AttentionArgs& args, const AttentionGrads& grads,
                              float* row_dots);

// attention/around.cu
// What cuDNN is given for each port. Those of the backward pass are empty in the forward pass.
struct PortMatrices {
  Matrix of[kPorts];
};
// Fills in the scratch's offsets and counts, and clears the outputs' rows past the last segment.
void describe_segments(Stream stream, const AttentionArgs& args, const PortMatrices& ports,
                       const AttentionScratch& scratch);
// Copies each head, cutting it or padding it with zeros to the width that it has in `to`.
void resize_heads(Stream stream, Matrix from, int64_t heads, Matrix to);
// Adds up runs of neighbouring heads, in two matrices of under 2^31 elements.
void sum_heads(Stream stream, std::array<Matrix, 2> parts, int64_t head_dim,
               std::array<Matrix, 2> sums);

}  // namespace shardtune::cuda
