// A linear of experts in either direction: unpack some experts, multiply by them, and repeat.

#include "backend/cuda/experts/product.h"
#include "backend/cuda/packed.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 8;
constexpr int kBlockRows = kThreads / kWarp * kRowsPerThread;
constexpr int kBlockCols = kWarp * kVector;

// One part of some experts' weights.
struct Unpacking {
  PackedReader first;  // that of expert 0
  int64_t expert_bytes = 0;
  const int32_t* offsets = nullptr;
  int first_expert = 0;
  int cols = 0;
  Matrix to;  // a row for each expert, from where the part begins
};

template <typename T>
__global__ __launch_bounds__(kThreads, 4) void unpack(const __grid_constant__ Unpacking job) {
  await_previous_kernel();
  const int expert = job.first_expert + blockIdx.z;
  // In decoding, most experts have no row.
  if (job.offsets[expert] == job.offsets[expert + 1]) return;
  const int row = blockIdx.y * kBlockRows + threadIdx.x / kWarp * kRowsPerThread;
  const int col = blockIdx.x * kBlockCols + lane_index() * kVector;
  const bool is_inside = row < job.first.rows() && col < job.cols;
  job.first.moved(expert * job.expert_bytes)
      .read<kRowsPerThread>(row, col, [&](int r, const Floats8& x) {
        if (is_inside) store8(element<T>(job.to, blockIdx.z, (row + r) * job.cols + col), x);
      });
}

template <typename T>
__global__ void round_factor(ExpertFactor factor, Matrix to) {
  await_previous_kernel();
  const float* from = factor.row(blockIdx.x / factor.lora_rank, blockIdx.x % factor.lora_rank);
  for (int col = threadIdx.x * kVector; col < factor.cols; col += kThreads * kVector)
    store8(element<T>(to, blockIdx.x, col), load8(from + col));
}

ExpertMatrices rounded(Stream stream, const ExpertFactor& factor, const Matrix& to) {
  with_type(to.dtype, [&]<typename T>(T) {
    launch(stream, round_factor<T>, {blocks_for(to.rows, 1), kThreads}, factor, to);
  });
  return {to.data, 0, static_cast<int>(factor.lora_rank), static_cast<int>(factor.cols)};
}

ExpertMatrices unpacked(Stream stream, const ExpertLinearArgs& args, int first_expert,
                        int end_expert, const Matrix& to) {
  ExpertMatrices all{to.data, first_expert};
  for (const PackedMatrix& part : args.parts) {
    const PackedLayout& layout = part.layout;
    ST_ASSERT(layout.rows % kRowsPerThread == 0);
    all.cols = static_cast<int>(layout.cols);
    const Unpacking job{PackedReader(part),
                        args.expert_bytes(),
                        args.routes.offsets(),
                        first_expert,
                        all.cols,
                        to.column_range(all.rows * layout.cols, layout.rows * layout.cols)};
    const Grid grid{{blocks_for(layout.cols, kBlockCols), blocks_for(layout.rows, kBlockRows),
                     blocks_for(end_expert - first_expert, 1)},
                    kThreads};
    with_type(to.dtype, [&]<typename T>(T) { launch(stream, unpack<T>, grid, job); });
    all.rows += static_cast<int>(layout.rows);
  }
  return all;
}

}  // namespace

void expert_linear(Stream stream, const ExpertLinearArgs& args) {
  Carver carver(args.workspace);
  const ExpertScratch scratch = carve_experts(carver, args.out.dtype, args.shape());
  GroupedProduct product{.routes = args.routes,
                         .in = args.in,
                         .transposed = !args.backward,
                         .thin = args.thin,
                         .factors = rounded(stream, args.factor, scratch.factor),
                         .bias = args.bias,
                         .out = args.in.by_token ? args.out : scratch.rows};
  const int64_t experts = args.routes.experts;
  // In even shares, so that the last is not a short one.
  const int64_t turns = args.parts.empty() ? 1 : ceil_div(experts, scratch.weights.rows);
  for (int64_t turn = 1; turn <= turns; ++turn) {
    product.first_expert = product.end_expert;
    product.end_expert = static_cast<int>(experts * turn / turns);
    product.weights =
        unpacked(stream, args, product.first_expert, product.end_expert, scratch.weights);
    multiply_grouped(stream, product);
  }
  if (!args.in.by_token) sum_routed_rows(stream, args.routes, scratch.rows, args.addend, args.out);
}

void expert_lora_down(Stream stream, const Routes& routes, const ExpertRows& wide,
                      const ExpertFactor& factor, float scale, Matrix thin, Workspace workspace) {
  Carver carver(workspace);
  const ExpertScratch scratch = carve_experts(
      carver, thin.dtype, {routes.rows(), routes.experts, factor.lora_rank, factor.cols});
  multiply_grouped(stream, {.routes = routes,
                            .end_expert = static_cast<int>(routes.experts),
                            .in = wide,
                            .weights = rounded(stream, factor, scratch.factor),
                            .transposed = true,
                            .scale = scale,
                            .out = thin});
}

}  // namespace shardtune::cuda
