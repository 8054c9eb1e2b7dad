// The Backend interface on one GPU: memory, a stream for each lane, and graphs.

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "backend/backend.h"
#include "backend/cpu/host_memory.h"
#include "backend/cuda/attention/runner.h"
#include "backend/cuda/high_rank.h"
#include "backend/cuda/matmul.h"
#include "backend/cuda/process_memory.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace shardtune {
namespace cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Stream& current) : current_(current) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "making an event");
    event_.reset(event);
  }
  void record() override { check(cudaEventRecord(event_.get(), current_), "recording an event"); }
  void hold_lane() override {
    check(cudaStreamWaitEvent(current_, event_.get()), "waiting for an event");
  }
  void synchronize() override { check(cudaEventSynchronize(event_.get()), "running a step"); }
  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, dynamic_cast<const CudaEvent&>(earlier).event_.get(),
                               event_.get()),
          "reading a time");
    return milliseconds / 1000;
  }

 private:
  const Stream& current_;
  Handle<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const GpuInfo& gpu, DType dtype, AttentionMethod attention)
      : gpu_(gpu),
        target_{DeviceKind::Cuda, dtype, gpu.compute_capability, attention},
        context_bytes_(process_memory_bytes(gpu.uuid)),
        cublas_workspace_(allocate(kCublasWorkspaceBytes, Space::Device)),
        multiplier_({cublas_workspace_.get(), kCublasWorkspaceBytes / 2}),
        thin_products_(multiplier_, {cublas_workspace_.get() + kCublasWorkspaceBytes / 2,
                                     kCublasWorkspaceBytes / 2}),
        attention_(device, target_) {
    int least = 0;
    int greatest = 0;
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "asking about streams");
    for (size_t lane = 0; lane < streams_.size(); ++lane) {
      // Collectives go first, or they would queue behind a product's waiting blocks.
      const int priority = static_cast<Lane>(lane) == Lane::Compute ? least : greatest;
      check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority),
            "making a stream");
      streams_.at(lane).reset(stream_);
    }
    use_lane(Lane::Compute);
  }

  const Target& target() const override { return target_; }
  std::string description() const override { return gpu_.name; }

  Memory allocate(int64_t bytes, Space space) override {
    if (bytes == 0) return {};
    void* data = nullptr;
    if (space == Space::Host) {
      if (cudaMallocHost(&data, bytes) != cudaSuccess)
        fail("out of memory: could not pin {} on the host", format_bytes(bytes));
      return {static_cast<std::byte*>(data), cudaFreeHost};
    }
    if (const cudaError_t status = cudaMalloc(&data, bytes); status != cudaSuccess) {
      fail("could not allocate {} on the GPU, with {} free: {}", format_bytes(bytes),
           format_bytes(free_bytes()), cudaGetErrorString(status));
    }
    peak_bytes_ = std::max(peak_bytes_.load(), allocated_bytes_ += bytes);
    return {static_cast<std::byte*>(data), [this, bytes](std::byte* owned) {
              cudaFree(owned);
              allocated_bytes_ -= bytes;
            }};
  }

  int64_t free_bytes() const override {
    // There CUDA counts the page cache as used, which a fresh download fills.
    if (gpu_.is_integrated) return cpu::available_memory_bytes();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking about memory");
    return static_cast<int64_t>(free);
  }

  int64_t peak_bytes() override {
    const std::optional<int64_t> in_use = process_memory_bytes(gpu_.uuid);
    if (in_use && context_bytes_) {
      peak_bytes_ = std::max(peak_bytes_.load(), *in_use - *context_bytes_);
    } else if (!std::exchange(has_warned_, true)) {
      log::warn(
          "the driver does not tell this process's GPU memory, so peak_memory_bytes leaves out "
          "what NVIDIA's libraries take for themselves");
    }
    return peak_bytes_;
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copying");
  }
  void fill(void* to, uint8_t byte, int64_t bytes) override {
    if (bytes > 0) check(cudaMemsetAsync(to, byte, bytes, stream_), "filling memory");
  }

  void use_lane(Lane lane) override { stream_ = streams_.at(static_cast<size_t>(lane)).get(); }
  void* native_stream() override { return stream_; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(stream_); }
  void synchronize() override {
    for (const auto& stream : streams_)
      check(cudaStreamSynchronize(stream.get()), "running a step");
  }

  std::function<void()> capture(std::function<void()> work) override {
    Stream origin = stream_;
    cudaGraph_t captured = nullptr;
    // Relaxed, since libraries load kernels meanwhile, and other threads save checkpoints.
    check(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed), "starting a graph");
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(origin, &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(origin, &captured), "capturing a graph");
    const Handle<cudaGraph_t, cudaGraphDestroy> graph(captured);
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, captured, cudaGraphInstantiateFlagUseNodePriority),
          "building a graph");
    return [origin, executable = std::shared_ptr<CUgraphExec_st>(made, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(executable.get(), origin), "launching a graph");
    };
  }

  std::string prepare_attention(const AttentionArgs& args, const AttentionGrads* grads) override {
    return attention_.prepare(args, grads);
  }

  void add(Matrix x, float scale, Matrix addend, Matrix out) override {
    cuda::add(stream_, x, scale, addend, out);
  }
  void pick_rows(Matrix x, const int32_t* indices, Matrix out) override {
    cuda::pick_rows(stream_, x, indices, out);
  }
  void place_rows(Matrix x, const int32_t* indices, bool clear, Matrix out) override {
    cuda::place_rows(stream_, x, indices, clear, out);
  }
  void scale_rows(Matrix x, const float* factors, Matrix out) override {
    cuda::scale_rows(stream_, x, factors, out);
  }
  void embed(const EmbedArgs& args) override { cuda::embed(stream_, args); }
  void embed_backward(const int32_t* ids, const float* row_scales, int32_t frozen_id, Matrix dy,
                      float* table_grad) override {
    cuda::embed_backward(stream_, ids, row_scales, frozen_id, dy, table_grad);
  }
  void norm(const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded) override {
    cuda::norm(stream_, norm, x, out, rounded);
  }
  void norm_backward(const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                     Fp8Rows rounded) override {
    cuda::norm_backward(stream_, norm, x, dy, addend, dx, rounded);
  }
  void norm_weight_backward(const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                            float* bias_grad) override {
    cuda::norm_weight_backward(stream_, norm, x, dy, gain_grad, bias_grad);
  }
  void lora_down(Matrix x, LinearParts parts, Matrix thin) override {
    thin_products_.lora_down(stream_, x, parts, thin);
  }
  void unpack_linear(const UnpackArgs& args) override {
    cuda::unpack_linear(stream_, target_.dtype, args);
  }
  void linear(const LinearArgs& args) override { cuda::linear(multiplier_, stream_, args, false); }
  void lora_up_backward(Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin) override {
    thin_products_.lora_up_backward(stream_, dy, parts, thin, d_thin);
  }
  void lora_down_backward(Matrix x, LinearParts parts, Matrix d_thin) override {
    thin_products_.lora_down_backward(stream_, x, parts, d_thin);
  }
  void linear_backward(const LinearArgs& args) override {
    cuda::linear(multiplier_, stream_, args, true);
  }
  void linear_weight_backward(Matrix x, Matrix dy, float* weight_grad, float* bias_grad) override {
    const Matrix gradient{weight_grad, DType::F32, dy.cols, x.cols, x.cols};
    multiplier_.multiply(
        stream_, {.a = dy, .transpose_a = true, .b = x, .out = gradient, .addend = gradient});
    if (bias_grad != nullptr) add_column_sums(stream_, dy, bias_grad);
  }
  void row_norms(const LinearPart& part, float* norms) override {
    cuda::row_norms(stream_, part, norms);
  }
  void rescale(const RescaleArgs& args) override { cuda::rescale(stream_, args, false); }
  void rescale_backward(const RescaleArgs& args) override { cuda::rescale(stream_, args, true); }
  void embed_adapter(const EmbedAdapterArgs& args) override { cuda::embed_adapter(stream_, args); }
  void swap_columns(const SwapColumnsArgs& args) override { cuda::swap_columns(stream_, args); }

  void activation(const ActivationArgs& args) override { cuda::activation(stream_, args); }
  void activation_backward(const ActivationBackwardArgs& args) override {
    cuda::activation_backward(stream_, args);
  }
  void rope(const RopeArgs& args) override { cuda::rope(stream_, args); }
  void attention(const AttentionArgs& args) override { attention_.run(stream_, args, nullptr); }
  void attention_backward(const AttentionArgs& args, const AttentionGrads& grads) override {
    attention_.run(stream_, args, &grads);
  }
  void loss(const LossArgs& args) override { cuda::loss(stream_, args); }
  void sample(const SampleArgs& args) override { cuda::sample(stream_, args); }
  void segment_sum(const SegmentSumArgs& args) override { cuda::segment_sum(stream_, args); }
  void segment_sum_backward(const SegmentSumArgs& args) override {
    cuda::segment_sum_backward(stream_, args);
  }
  void formula(const FormulaArgs& args) override { cuda::evaluate_formula(stream_, args); }
  void route(Matrix logits, const Routes& routes) override { cuda::route(stream_, logits, routes); }
  void weigh_experts(const WeighArgs& args) override { cuda::weigh_experts(stream_, args, {}); }
  void weigh_experts_backward(const WeighArgs& args, Matrix d_logits) override {
    cuda::weigh_experts(stream_, args, d_logits);
  }
  void expert_linear(const ExpertLinearArgs& args) override { cuda::expert_linear(stream_, args); }
  void expert_lora_down(const Routes& routes, const ExpertRows& wide, const ExpertFactor& factor,
                        float scale, Matrix thin, Workspace workspace) override {
    cuda::expert_lora_down(stream_, routes, wide, factor, scale, thin, workspace);
  }
  void expert_lora_gradient(const Routes& routes, Matrix thin, const ExpertRows& wide,
                            const ExpertFactor& gradient) override {
    cuda::expert_lora_gradient(stream_, routes, thin, wide, gradient);
  }
  void gate_experts(const GateArgs& args) override { cuda::gate_experts(stream_, args, {}); }
  void gate_experts_backward(const GateArgs& args, const GateGrads& grads) override {
    cuda::gate_experts(stream_, args, grads);
  }
  void balance_loss(const BalanceArgs& args) override { cuda::balance_loss(stream_, args); }
  void drop(Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out) override {
    cuda::drop(stream_, x, dropout, key_rows, out);
  }
  void convolve(const ConvolveArgs& args) override { cuda::convolve(stream_, args); }
  void delta_rule(const DeltaArgs& args) override { cuda::delta_rule(stream_, args, {}); }
  void delta_rule_backward(const DeltaArgs& args, const DeltaGrads& grads) override {
    cuda::delta_rule(stream_, args, grads);
  }
  void prepare_update(const PrepareUpdateArgs& args) override {
    cuda::prepare_update(stream_, args);
  }
  void update(const UpdateArgs& args) override { cuda::update(stream_, args); }
  void fill_normal(Matrix values, float deviation, uint64_t key) override {
    cuda::fill_normal(stream_, values, deviation, key);
  }
  void quantize(Matrix values, const PackedLayout& layout, std::byte* packed,
                Workspace workspace) override {
    cuda::quantize(stream_, values, layout, packed, workspace);
  }

 private:
  GpuInfo gpu_;
  Target target_;
  std::optional<int64_t> context_bytes_;
  bool has_warned_ = false;
  std::atomic<int64_t> allocated_bytes_ = 0;
  std::atomic<int64_t> peak_bytes_ = 0;
  std::array<Handle<Stream, cudaStreamDestroy>, 3> streams_;
  Stream stream_ = nullptr;
  Memory cublas_workspace_;  // Half is the library's own, and half takes operands rounded for it.
  Multiplier multiplier_;
  ThinProducts thin_products_;
  AttentionRunner attention_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(int index, DType dtype, AttentionMethod attention) {
  start_gpu(index);
  return std::make_unique<cuda::CudaBackend>(index, describe_gpu(index), dtype, attention);
}

}  // namespace shardtune
