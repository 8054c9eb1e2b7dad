#include "backend/cuda/attention/runner.h"

#include "core/error.h"

namespace shardtune::cuda {

struct AttentionRunner::Call {
  bool backward;
  AttentionScratch scratch;
  PortMatrices given;
  // What the kernels see: each given matrix or its staged copy, and the padded head size.
  PortMatrices passed;
  AttentionArgs args;

  AttentionGrads grads() const {
    return {passed.of[kDOut], passed.of[kDq], passed.of[kDk], passed.of[kDv]};
  }

  // Copies the inputs to their stages, or the outputs from theirs.
  void restage(Stream stream, bool outputs) const {
    for (int port = 0; port < kPorts; ++port) {
      const bool is_output = backward ? port >= kDq : port == kOut;
      if (given.of[port].data == passed.of[port].data || is_output != outputs) continue;
      resize_heads(stream, (outputs ? passed : given).of[port],
                   is_of_keys(port) ? args.shape.kv_heads : args.shape.heads,
                   (outputs ? given : passed).of[port]);
    }
  }

  CudnnProblem cudnn_problem() const {
    CudnnProblem problem{args.q.dtype, args.shape, args.bounds, backward};
    for (int port = 0; port < kPorts; ++port) problem.strides.at(port) = passed.of[port].stride;
    AttentionBounds& bounds = problem.bounds;
    bounds.are_exact = scratch.is_dense;
    for (int64_t* size :
         {&bounds.query_rows, &bounds.key_rows, &bounds.longest_query, &bounds.longest_key})
      *size = round_up(*size, kAttentionTile);
    if (args.shape.window >= args.bounds.longest_key) problem.shape.window = 0;
    return problem;
  }
};

AttentionRunner::Call AttentionRunner::arrange(const AttentionArgs& args,
                                               const AttentionGrads* grads) const {
  ST_ASSERT(args.shape.has_sinks == (args.sinks != nullptr));
  const bool backward = grads != nullptr;
  const AttentionGrads gradients = backward ? *grads : AttentionGrads{};
  const Matrix log_sums{args.log_sums, DType::F32, args.q.rows, args.shape.heads, args.shape.heads};
  Carver carver(args.workspace);
  Call call{.backward = backward,
            .scratch = carve_attention(carver, target_, args.shape, args.bounds, backward),
            .given = {{args.q, args.k, args.v, args.out, log_sums, gradients.d_out, gradients.dq,
                       gradients.dk, gradients.dv}},
            .args = args};
  for (int port = 0; port < kPorts; ++port) {
    const Matrix& given = call.given.of[port];
    const Matrix& staged = call.scratch.staged[port];
    const bool will_do = !staged || (given.cols == staged.cols && given.stride == staged.stride);
    call.passed.of[port] = will_do ? given : staged.row_range(0, given.rows);
  }
  call.args.shape.head_dim = call.scratch.head_dim;
  call.args.q = call.passed.of[kQ];
  call.args.k = call.passed.of[kK];
  call.args.v = call.passed.of[kV];
  call.args.out = call.passed.of[kOut];
  return call;
}

AttentionRunner::PendingPlan AttentionRunner::plan_for(const Call& call) {
  const CudnnProblem problem = call.cudnn_problem();
  for (const auto& [known, plan] : plans_) {
    if (known == problem) return plan;
  }
  // On a thread of its own: that overlaps other work, and keeps it out of a stream's capture.
  const auto build = [this, problem] {
    check(cudaSetDevice(device_), "choosing the GPU");
    return std::make_shared<const CudnnPlan>(handles_, problem);
  };
  return plans_.emplace_back(problem, std::async(std::launch::async, build)).second;
}

std::string AttentionRunner::prepare(const AttentionArgs& args, const AttentionGrads* grads) {
  const Call call = arrange(args, grads);
  if (call.scratch.method == AttentionMethod::Cudnn) plan_for(call);
  return describe(call.scratch.method);
}

void AttentionRunner::run_kernels(Stream stream, const Call& call) {
  const AttentionScratch& scratch = call.scratch;
  if (scratch.method == AttentionMethod::Cudnn) {
    const std::shared_ptr<const CudnnPlan> plan = plan_for(call).get();
    if (!scratch.is_dense) describe_segments(stream, call.args, call.passed, scratch);
    return plan->run(stream, call.passed, scratch);
  }
  if (scratch.method == AttentionMethod::Tiled) {
    if (!call.backward) return tiled_attention(stream, call.args);
    return tiled_attention_backward(stream, call.args, call.grads(), scratch.row_dots);
  }
  if (!call.backward) return flash_forward(stream, call.args, scratch);
  flash_backward_queries(stream, call.args, call.grads(), scratch);
  flash_backward_keys(stream, call.args, call.grads(), scratch);
}

void AttentionRunner::run_on_pages(Stream stream, AttentionArgs args) {
  Carver carver(args.workspace);
  const AttentionScratch scratch = carve_attention(carver, target_, args.shape, args.bounds, false);
  if (scratch.method == AttentionMethod::Own && args.bounds.longest_query == 1 &&
      args.shape.head_dim == scratch.head_dim && scratch.head_dim <= kWidestOneQueryHead)
    return attend_with_one_query(stream, args, scratch);
  const auto [k, v] = scratch.gathered;
  gather_pages(stream, args, k, v);
  args.k = k;
  args.v = v;
  args.cache = {};
  run(stream, args, nullptr);
}

void AttentionRunner::run(Stream stream, const AttentionArgs& args, const AttentionGrads* grads) {
  if (args.cache.pages != nullptr) return run_on_pages(stream, args);
  const Call call = arrange(args, grads);
  call.restage(stream, false);
  run_kernels(stream, call);
  call.restage(stream, true);
}

}  // namespace shardtune::cuda
