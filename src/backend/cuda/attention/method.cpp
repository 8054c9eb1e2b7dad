#include "backend/cuda/attention/method.h"

#include "backend/cuda/generations.h"
#include "core/error.h"

namespace shardtune::cuda {
namespace {

// Each of these is empty if the method can run the shape.

std::string why_not_own(const Target& target, const AttentionShape& shape) {
  // Sixteen rows each of q, k, v and d_out must fit in shared memory, with a little to spare.
  const int64_t widest = target.compute_capability < kAmpere ? kWidestHead / 2 : kWidestHead;
  if (target.dtype == DType::F32) return "it needs dtype bf16 or fp16";
  if (shape.head_dim > widest)
    return fmt::format("it takes heads up to {} wide here, not {}", widest, shape.head_dim);
  return {};
}

std::string why_not_cudnn(const Target& target, const AttentionShape& shape) {
  // On the other cards its backward pass does not take ragged log sums, and nothing says so.
  const int major = target.compute_capability / 10;
  if (major != 9 && major != 10) return "it trains on ragged batches only on Hopper and the B200";
  const int64_t widest = major == 9 ? 256 : 128;
  if (target.dtype == DType::F32) return "it needs dtype bf16 or fp16";
  if (shape.head_dim > widest)
    return fmt::format("it takes heads up to {} wide here, not {}", widest, shape.head_dim);
  if (shape.bias_reach > 0) return "the model adds a bias to its scores";
  if (shape.soft_cap > 0) return "the model caps its scores";
  if (shape.has_sinks) return "the model has attention sinks";
  if (shape.window > 0 && !shape.causal) return "the model's window looks both ways";
  if (shape.has_prefix) return "the queries follow a prefix";
  return {};
}

}  // namespace

AttentionMethod choose_attention(const Target& target, const AttentionShape& shape) {
  using Method = AttentionMethod;
  const Method wanted = target.attention;
  if (wanted == Method::Tiled) return wanted;
  if (wanted != Method::Own && !shape.cached) {
    const std::string obstacle = why_not_cudnn(target, shape);
    if (obstacle.empty()) return Method::Cudnn;
    if (wanted == Method::Cudnn)
      refuse("attention: cudnn cannot run, as {}; set attention: auto", obstacle);
  }
  const std::string obstacle = why_not_own(target, shape);
  if (obstacle.empty()) return Method::Own;
  if (target.dtype != DType::F32 && shape.head_dim > kWidestHead) {
    refuse(
        "attention heads of size {} are too wide for the tensor-core kernels, which take up to {}; "
        "set attention: tiled for a much slower one, or device: cpu",
        shape.head_dim, kWidestHead);
  }
  if (wanted == Method::Own)
    refuse("attention: own cannot run, as {}; set attention: auto", obstacle);
  return Method::Tiled;
}

}  // namespace shardtune::cuda
