#pragma once
// One of cuDNN's fused attention kernels, built for fixed bounds and strides. cudnn_plan.cpp is
// the only file that includes cuDNN's frontend.

#include <array>
#include <memory>

#include "backend/cuda/launchers.h"

namespace shardtune::cuda {

struct CudnnProblem {
  DType dtype = DType::BF16;
  AttentionShape shape;    // with the padded head size
  AttentionBounds bounds;  // exact ones choose the dense kernels
  bool backward = false;
  std::array<int64_t, kPorts> strides{};

  bool operator==(const CudnnProblem&) const = default;
};

// A handle takes about 10 MiB of the device, and a run meets any number of plans, so they share a
// few.
class CudnnHandles {
 public:
  CudnnHandles();
  ~CudnnHandles();

 private:
  friend class CudnnPlan;
  struct State;
  std::unique_ptr<State> state_;
};

class CudnnPlan {
 public:
  // Takes about a second, as cuDNN compiles the kernel. Any thread may build, and the two
  // directions do so side by side. `handles` must outlive it.
  CudnnPlan(CudnnHandles& handles, const CudnnProblem& problem);
  ~CudnnPlan();

  void run(Stream stream, const PortMatrices& ports, const AttentionScratch& scratch) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune::cuda
