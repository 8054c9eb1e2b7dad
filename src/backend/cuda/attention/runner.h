#pragma once
// Sends attention to cuDNN or to one of our kernels, and keeps cuDNN's plans.

#include <future>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/attention/cudnn_plan.h"

namespace shardtune::cuda {

class AttentionRunner {
 public:
  AttentionRunner(int device, const Target& target) : device_(device), target_(target) {}

  // `grads` is null in the forward pass.
  std::string prepare(const AttentionArgs& args, const AttentionGrads* grads);
  void run(Stream stream, const AttentionArgs& args, const AttentionGrads* grads);

 private:
  using PendingPlan = std::shared_future<std::shared_ptr<const CudnnPlan>>;
  struct Call;

  Call arrange(const AttentionArgs& args, const AttentionGrads* grads) const;
  PendingPlan plan_for(const Call& call);
  void run_kernels(Stream stream, const Call& call);
  void run_on_pages(Stream stream, AttentionArgs args);

  int device_;
  Target target_;
  CudnnHandles handles_;
  std::vector<std::pair<CudnnProblem, PendingPlan>> plans_;
};

}  // namespace shardtune::cuda
