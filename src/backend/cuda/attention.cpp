#include "backend/cuda/attention.h"

namespace shardtune::cuda {

struct AttentionRunner::Call {
  AttentionScratch scratch;
  PortMatrices given;
  PortMatrices passed;  // what cuDNN sees: the given matrix, or its staged copy
  CudnnProblem problem;
};

AttentionRunner::Call AttentionRunner::arrange(const AttentionArgs& args,
                                               const AttentionGrads* grads) const {
  const bool backward = grads != nullptr;
  const AttentionGrads gradients = backward ? *grads : AttentionGrads{};
  const Matrix log_sums{args.log_sums, DType::F32, args.q.rows, args.shape.heads, args.shape.heads};
  Carver carver(args.workspace);
  Call call{carve_attention(carver, target_, args.shape, args.bounds, backward),
            {{args.q, args.k, args.v, args.out, log_sums, gradients.d_out, gradients.dq,
              gradients.dk, gradients.dv}},
            {},
            {target_.dtype, args.shape, args.bounds, backward}};

  for (int port = 0; port < kPorts; ++port) {
    const Matrix& given = call.given.of[port];
    const Matrix& staged = call.scratch.staged[port];
    const bool will_do = !staged || (given.cols == staged.cols && given.stride == staged.stride);
    call.passed.of[port] = will_do ? given : staged.row_range(0, given.rows);
    call.problem.strides.at(port) = call.passed.of[port].stride;
  }
  AttentionBounds& bounds = call.problem.bounds;
  for (int64_t* size :
       {&bounds.query_rows, &bounds.key_rows, &bounds.longest_query, &bounds.longest_key})
    *size = round_up(*size, kAttentionTile);
  AttentionShape& shape = call.problem.shape;
  shape.head_dim = round_up(shape.head_dim, kHeadMultiple);
  if (shape.window >= args.bounds.longest_key) shape.window = 0;
  return call;
}

AttentionRunner::PendingPlan AttentionRunner::plan_for(const CudnnProblem& problem) {
  for (const auto& [known, plan] : plans_) {
    if (known == problem) return plan;
  }
  // On a thread of its own: that overlaps other work, and keeps it out of a stream's capture.
  const auto build = [device = device_, problem] {
    check(cudaSetDevice(device), "choosing the GPU");
    return std::make_shared<const CudnnPlan>(problem);
  };
  return plans_.emplace_back(problem, std::async(std::launch::async, build)).second;
}

std::string AttentionRunner::prepare(const AttentionArgs& args, const AttentionGrads* grads) {
  if (!uses_cudnn(target_, args.shape)) return "tiled kernel in f32";
  plan_for(arrange(args, grads).problem);
  return "cuDNN";
}

void AttentionRunner::run(Stream stream, const AttentionArgs& args, const AttentionGrads* grads) {
  const Call call = arrange(args, grads);
  if (!uses_cudnn(target_, args.shape)) {
    if (grads == nullptr) return tiled_attention(stream, args);
    return tiled_attention_backward(stream, args, *grads, call.scratch.row_dots);
  }

  const auto restage = [&](bool outputs) {
    for (int index = 0; index < kPorts; ++index) {
      const auto port = static_cast<Port>(index);
      const Matrix& given = call.given.of[port];
      const Matrix& passed = call.passed.of[port];
      if (given.data == passed.data || outputs != (grads != nullptr ? port >= kDq : port == kOut))
        continue;
      resize_heads(stream, outputs ? passed : given,
                   is_of_keys(port) ? args.shape.kv_heads : args.shape.heads,
                   outputs ? given : passed);
    }
  };
  const std::shared_ptr<const CudnnPlan> plan = plan_for(call.problem).get();
  restage(false);
  describe_segments(stream, args, call.passed, call.scratch);
  plan->run(stream, call.passed, call.scratch);
  restage(true);
}

}  // namespace shardtune::cuda
