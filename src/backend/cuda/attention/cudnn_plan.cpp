#include "backend/cuda/attention/cudnn_plan.h"

#include <cudnn_frontend.h>

#include <chrono>
#include <mutex>

#include "core/error.h"
#include "core/log.h"

namespace shardtune::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// A port's tensor has the id kDataId + port, and its offsets kOffsetsId + port.
enum TensorId : int64_t { kQueryCountsId = 1, kKeyCountsId, kDataId = 100, kOffsetsId = 200 };

void check_cudnn(fe::error_t status, const char* what) {
  if (status.is_bad())
    fail("cuDNN failed while {}: {}; attention: own does without it", what, status.get_message());
}

void check_cudnn(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("cuDNN failed while {}: {}", what, cudnnGetErrorString(status));
}

class Describer {
 public:
  Describer(fe::graph::Graph& graph, const CudnnProblem& problem)
      : graph_(graph), problem_(problem) {}

  void forward() {
    auto attributes = fe::graph::SDPA_attributes().set_generate_stats(true);
    set_mask(attributes);
    const auto [out, log_sums] = graph_.sdpa(input(kQ), input(kK), input(kV), attributes);
    describe(*out, kOut).set_output(true);
    describe(*log_sums, kLogSums).set_output(true);
  }

  void backward() {
    fe::graph::SDPA_backward_attributes attributes;
    if (is_ragged()) {
      attributes.set_max_total_seq_len_q(problem_.bounds.query_rows)
          .set_max_total_seq_len_kv(problem_.bounds.key_rows);
    }
    set_mask(attributes);
    const auto [dq, dk, dv] = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut),
                                                   input(kDOut), input(kLogSums), attributes);
    describe(*dq, kDq).set_output(true);
    describe(*dk, kDk).set_output(true);
    describe(*dv, kDv).set_output(true);
  }

 private:
  bool is_ragged() const { return !problem_.bounds.are_exact; }

  Tensor integers(int64_t id, int64_t count, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(id)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(type));
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, Port port) {
    const AttentionBounds& bounds = problem_.bounds;
    const int64_t heads = is_of_keys(port) ? problem_.shape.kv_heads : problem_.shape.heads;
    const int64_t longest = is_of_keys(port) ? bounds.longest_key : bounds.longest_query;
    const int64_t width = port == kLogSums ? 1 : problem_.shape.head_dim;
    const int64_t stride = problem_.strides.at(port);
    if (port == kLogSums) tensor.set_data_type(fe::DataType_t::FLOAT);
    tensor.set_uid(int64_t{kDataId} + port)
        .set_dim({bounds.segments, heads, longest, width})
        .set_stride({longest * stride, width, stride, 1});
    if (is_ragged()) {
      return tensor.set_ragged_offset(
          integers(int64_t{kOffsetsId} + port, bounds.segments + 1, fe::DataType_t::INT64));
    }
    // The dense kernels keep each head's log sums together.
    return port == kLogSums ? tensor.set_stride({longest * heads, longest, 1, 1}) : tensor;
  }

  Tensor input(Port port) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(describe(tensor, port));
  }

  template <typename Attributes>
  void set_mask(Attributes& attributes) {
    const AttentionShape& shape = problem_.shape;
    attributes.set_attn_scale(shape.scale);
    if (is_ragged()) {
      attributes.set_padding_mask(true)
          .set_seq_len_q(integers(kQueryCountsId, problem_.bounds.segments, fe::DataType_t::INT32))
          .set_seq_len_kv(integers(kKeyCountsId, problem_.bounds.segments, fe::DataType_t::INT32));
    }
    // It is never given a prefix or a cache, so causal attention has as many keys as queries.
    if (shape.causal)
      attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT)
          .set_diagonal_band_right_bound(0);
    if (shape.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(shape.window));
  }

  fe::graph::Graph& graph_;
  const CudnnProblem& problem_;
};

cudnnHandle_t create_handle() {
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle), "starting");
  return handle;
}

}  // namespace

// A handle serves one thread at a time. None is made until a plan is built.
struct CudnnHandles::State {
  struct Builder {
    std::mutex mutex;
    Handle<cudnnHandle_t, cudnnDestroy> handle;
  };

  std::once_flag started;
  Handle<cudnnHandle_t, cudnnDestroy> runner;
  Builder forward;
  Builder backward;
};

CudnnHandles::CudnnHandles() : state_(std::make_unique<State>()) {}
CudnnHandles::~CudnnHandles() = default;

struct CudnnPlan::State {
  cudnnHandle_t handle = nullptr;
  fe::graph::Graph graph;
  int64_t workspace_bytes = 0;
};

CudnnPlan::CudnnPlan(CudnnHandles& handles, const CudnnProblem& problem)
    : state_(std::make_unique<State>()) {
  CudnnHandles::State& shared = *handles.state_;
  auto& builder = problem.backward ? shared.backward : shared.forward;
  const std::scoped_lock lock(builder.mutex);
  const auto start = std::chrono::steady_clock::now();
  if (!builder.handle) builder.handle.reset(create_handle());
  std::call_once(shared.started, [&] { shared.runner.reset(create_handle()); });
  state_->handle = shared.runner.get();

  fe::graph::Graph& graph = state_->graph;
  graph
      .set_io_data_type(problem.dtype == DType::BF16 ? fe::DataType_t::BFLOAT16
                                                     : fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  Describer describer(graph, problem);
  if (problem.backward) {
    describer.backward();
  } else {
    describer.forward();
  }
  check_cudnn(graph.build(builder.handle.get(), {fe::HeurMode_t::A}), "planning attention");
  check_cudnn(graph.get_workspace_size(state_->workspace_bytes), "sizing attention");
  log::debug("cuDNN planned {} attention for {} x {} in {:.2f} s, with {} bytes of workspace",
             problem.backward ? "backward" : "forward", problem.bounds.segments,
             problem.bounds.longest_query,
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
             state_->workspace_bytes);
}

CudnnPlan::~CudnnPlan() = default;

void CudnnPlan::run(Stream stream, const PortMatrices& ports,
                    const AttentionScratch& scratch) const {
  if (state_->workspace_bytes > scratch.cudnn.bytes) {
    fail(
        "cuDNN needs {} bytes of workspace for attention, but {} were planned; please report it. "
        "attention: own does without it",
        state_->workspace_bytes, scratch.cudnn.bytes);
  }
  // No id that the graph lacks: the frontend gives those to tensors of its own.
  std::unordered_map<int64_t, void*> pointers;
  if (!scratch.is_dense)
    pointers = {{kQueryCountsId, scratch.query_counts}, {kKeyCountsId, scratch.key_counts}};
  for (int port = 0; port < kPorts && ports.of[port]; ++port) {
    pointers[kDataId + port] = ports.of[port].data;
    if (!scratch.is_dense) pointers[kOffsetsId + port] = scratch.ragged_offsets[port];
  }
  check_cudnn(cudnnSetStream(state_->handle, stream), "choosing a stream");
  check_cudnn(state_->graph.execute(state_->handle, pointers, scratch.cudnn.data),
              "running attention");
}

}  // namespace shardtune::cuda
