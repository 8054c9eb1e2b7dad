#include "backend/cuda/matmul.h"

#include <cublasLt.h>

#include <array>
#include <map>
#include <span>

#include "core/error.h"

namespace shardtune::cuda {
namespace {

constexpr int kCandidates = 8;
constexpr int64_t kManyWaves = 6;

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLASLt failed while {}: {}", what, cublasLtGetStatusString(status));
}

cudaDataType type_of(DType dtype) {
  if (dtype == DType::U8) return CUDA_R_8F_E4M3;
  if (dtype == DType::BF16) return CUDA_R_16BF;
  return dtype == DType::F16 ? CUDA_R_16F : CUDA_R_32F;
}

// cuBLAS is column-major, so it sees each matrix transposed, and computes out^T = b^T * a^T.
Layout layout_of(const Matrix& matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, type_of(matrix.dtype), matrix.cols, matrix.rows,
                                          matrix.stride),
               "describing a matrix");
  return Layout(layout);
}

template <typename T>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some attributes are pointers.
  check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value)),
               "describing a product");
}

Operation operation_of(const Product& product) {
  cublasLtMatmulDesc_t made = nullptr;
  check_cublas(cublasLtMatmulDescCreate(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F),
               "describing a product");
  Operation operation(made);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, product.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, product.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (product.bias != nullptr) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }
  if (product.row_scales != nullptr) {
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.col_scales);
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.row_scales);
    // A tenth faster, and the validation loss does not tell it from full f32 sums.
    set(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  }
  return operation;
}

Preference make_preference(int64_t workspace_bytes) {
  cublasLtMatmulPreference_t made = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&made), "starting");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof(value)),
                 "starting");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  // A sum that is split must be put together in f32, not in the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(operand, uint32_t{16});
  }
  return Preference(made);
}

// cuBLASLt ranks kernels for a card at full clocks, but training holds it at its power limit. There
// the 256 x 128 tile makes a Mistral 7B step 1% faster (H200), if its waves come out nearly even.
cublasLtMatmulAlgo_t choose(std::span<const cublasLtMatmulHeuristicResult_t> ranked,
                            const Product& product) {
  const Matrix& out = product.out;
  const int64_t tiles = ceil_div(out.cols, 256) * ceil_div(out.rows, 128);
  const int64_t slots = round_up(tiles, current_card().multiprocessors);
  const bool is_even =
      tiles >= kManyWaves * current_card().multiprocessors && tiles * 100 >= slots * 96;
  // With both a bias and an addend, the other tiles are slow to finish: on an H200, this one takes
  // 48 us for 8,192 x 1,280 x 1,296, and the first in rank 67.
  const bool ends_slowly =
      product.bias != nullptr && product.addend && tiles >= current_card().multiprocessors;
  if (!is_even && !ends_slowly) return ranked.front().algo;
  const auto wanted = is_even ? CUBLASLT_MATMUL_TILE_256x128 : CUBLASLT_MATMUL_TILE_128x128;
  for (const cublasLtMatmulHeuristicResult_t& candidate : ranked) {
    uint32_t tile = 0;
    check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&candidate.algo, CUBLASLT_ALGO_CONFIG_TILE_ID,
                                                      &tile, sizeof(tile), nullptr),
                 "choosing a product");
    if (tile == wanted) return candidate.algo;
  }
  return ranked.front().algo;
}

// All that the choice of an algorithm depends on.
using Signature = std::array<int64_t, 12>;

Signature signature_of(const Product& p) {
  return {p.out.rows,
          p.out.cols,
          p.transpose_a ? p.a.rows : p.a.cols,
          p.a.stride,
          p.b.stride,
          p.out.stride,
          p.addend.stride,
          p.transpose_a ? 1 : 0,
          p.transpose_b ? 1 : 0,
          p.bias != nullptr ? 1 : 0,
          static_cast<int64_t>(p.a.dtype),
          static_cast<int64_t>(p.out.dtype)};
}

}  // namespace

struct Multiplier::State {
  Workspace workspace;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle;
  Preference preference;
  std::map<Signature, cublasLtMatmulAlgo_t> algorithms;
};

Multiplier::Multiplier(Workspace workspace) : state_(std::make_unique<State>()) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "starting");
  state_->workspace = workspace;
  state_->handle.reset(handle);
  state_->preference = make_preference(workspace.bytes);
}

Multiplier::~Multiplier() = default;

void Multiplier::multiply(Stream stream, const Product& product) {
  Matrix addend = product.out;
  if (product.addend) {
    addend.data = product.addend.data;
    addend.stride = product.addend.stride;
  }
  const Operation operation = operation_of(product);
  const std::array layouts = {layout_of(product.b), layout_of(product.a), layout_of(addend),
                              layout_of(product.out)};
  const auto& [b, a, c, d] = layouts;

  const Signature signature = signature_of(product);
  if (!state_->algorithms.contains(signature)) {
    std::array<cublasLtMatmulHeuristicResult_t, kCandidates> ranked{};
    int found = 0;
    check_cublas(cublasLtMatmulAlgoGetHeuristic(state_->handle.get(), operation.get(), b.get(),
                                                a.get(), c.get(), d.get(), state_->preference.get(),
                                                kCandidates, ranked.data(), &found),
                 "choosing a product");
    if (found == 0)
      fail("cuBLASLt has no {} x {} x {} product for this GPU", signature[0], signature[1],
           signature[2]);
    state_->algorithms[signature] = choose(std::span(ranked).first(found), product);
  }
  const float alpha = 1;
  const float beta = product.addend ? 1 : 0;
  check_cublas(cublasLtMatmul(state_->handle.get(), operation.get(), &alpha, product.b.data,
                              b.get(), product.a.data, a.get(), &beta, addend.data, c.get(),
                              product.out.data, d.get(), &state_->algorithms[signature],
                              state_->workspace.data, state_->workspace.bytes, stream),
               "multiplying");
}

}  // namespace shardtune::cuda
