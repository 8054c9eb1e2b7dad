#pragma once
// What our kernels share: 16-byte accesses, reductions, and launching.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "backend/cuda/launchers.h"
#include "core/error.h"

namespace shardtune::cuda {

// The compute capability that is being compiled for.
#ifdef __CUDA_ARCH__
inline constexpr int kCodeVersion = __CUDA_ARCH__ / 10;
#else
inline constexpr int kCodeVersion = 0;
#endif

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kVector = 8;

struct Floats8 {
  float at[kVector];
};

template <typename T>
__device__ T* element(const Matrix& matrix, int64_t row, int64_t col = 0) {
  return static_cast<T*>(matrix.data) + row * matrix.stride + col;
}

// An element further down a column, in one multiplication: for kernels with none to spare.
template <typename T>
__device__ T* below(T* top, unsigned rows, int64_t stride) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  const auto row_bytes = static_cast<unsigned>(stride * sizeof(T));
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(top) + uint64_t{rows} * row_bytes);
}

template <typename T>
__device__ float2 unpack_pair(uint32_t word) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(word));
  } else {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  }
}

template <typename T>
__device__ uint32_t pack_pair(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    reinterpret_cast<__half2&>(word) = __floats2half2_rn(low, high);
  } else {
    reinterpret_cast<__nv_bfloat162&>(word) = __floats2bfloat162_rn(low, high);
  }
  return word;
}

// Eight elements as they lie in memory.
template <typename T>
struct alignas(16) Packed8 {
  uint32_t words[2 * sizeof(T)];
};

template <typename T>
__device__ Floats8 unpack8(const Packed8<T>& packed) {
  Floats8 x;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      x.at[i] = __uint_as_float(packed.words[i]);
    } else {
      const float2 pair = unpack_pair<T>(packed.words[i / 2]);
      x.at[i] = i % 2 == 0 ? pair.x : pair.y;
    }
  }
  return x;
}

template <typename T>
__device__ Packed8<T> pack8(const Floats8& x) {
  Packed8<T> packed;
#pragma unroll
  for (int i = 0; i < 2 * static_cast<int>(sizeof(T)); ++i) {
    if constexpr (std::is_same_v<T, float>) {
      packed.words[i] = __float_as_uint(x.at[i]);
    } else {
      packed.words[i] = pack_pair<T>(x.at[2 * i], x.at[2 * i + 1]);
    }
  }
  return packed;
}

template <typename T>
__device__ Packed8<T> load_packed(const T* from) {
  Packed8<T> packed;
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(T)) / 2; ++i) {
    const uint4 piece = reinterpret_cast<const uint4*>(from)[i];
    packed.words[4 * i] = piece.x;
    packed.words[4 * i + 1] = piece.y;
    packed.words[4 * i + 2] = piece.z;
    packed.words[4 * i + 3] = piece.w;
  }
  return packed;
}

template <typename T>
__device__ void store_packed(T* to, const Packed8<T>& packed) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(T)) / 2; ++i) {
    const uint32_t* words = packed.words + 4 * i;
    reinterpret_cast<uint4*>(to)[i] = {words[0], words[1], words[2], words[3]};
  }
}

template <typename T>
__device__ Floats8 load8(const T* from) {
  return unpack8(load_packed(from));
}

template <typename T>
__device__ void store8(T* to, const Floats8& x) {
  store_packed(to, pack8<T>(x));
}

// For kernels that are not worth a copy for each type.
__device__ inline float load_any(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::BF16) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
  if (dtype == DType::F16) return __half2float(static_cast<const __half*>(data)[index]);
  return static_cast<const float*>(data)[index];
}

__device__ inline void store_any(void* data, DType dtype, int64_t index, float x) {
  if (dtype == DType::BF16) {
    static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16(x);
  } else if (dtype == DType::F16) {
    static_cast<__half*>(data)[index] = __float2half(x);
  } else {
    static_cast<float*>(data)[index] = x;
  }
}

__device__ inline Floats8 load8_any(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::BF16) return load8(static_cast<const __nv_bfloat16*>(data) + index);
  if (dtype == DType::F16) return load8(static_cast<const __half*>(data) + index);
  return load8(static_cast<const float*>(data) + index);
}

__device__ inline float load_at(const Matrix& matrix, int64_t row, int64_t col) {
  return load_any(matrix.data, matrix.dtype, row * matrix.stride + col);
}

__device__ inline void store_at(const Matrix& matrix, int64_t row, int64_t col, float x) {
  store_any(matrix.data, matrix.dtype, row * matrix.stride + col, x);
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each aligned run of `lanes` lanes, a power of two.
template <typename T, typename Combine = Sum>
__device__ T reduce_lanes(T x, int lanes = kWarp, Combine combine = {}) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) x = combine(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

// Over the threads that share threadIdx.y, in a fixed order. Every thread of the block calls it.
// blockDim.x is a multiple of the warp, or a power of two below it.
template <typename T, typename Combine = Sum>
__device__ T reduce_row(T x, Combine combine = {}) {
  __shared__ T of_warp[kWarp];
  x = reduce_lanes(x, static_cast<int>(blockDim.x), combine);
  if (blockDim.x <= kWarp) return x;
  T* mine = of_warp + threadIdx.y * (blockDim.x / kWarp);
  __syncthreads();  // The previous call's readers are done.
  if (threadIdx.x % kWarp == 0) mine[threadIdx.x / kWarp] = x;
  __syncthreads();
  x = mine[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) x = combine(x, mine[warp]);
  return x;
}

// Non-negative floats order as their bits do.
__device__ inline void atomic_max_magnitude(float* to, float magnitude) {
  atomicMax(reinterpret_cast<int*>(to), __float_as_int(magnitude));
}

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }

inline unsigned blocks_for(int64_t items, int64_t per_block) {
  return static_cast<unsigned>(ceil_div(items, per_block));
}

// Every kernel calls this before it touches memory that the one before it may use. From Hopper on,
// launch() lets its blocks start while that one drains; this is where they wait for it.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
};

// Does nothing for an empty grid.
template <typename... Params>
void launch(Stream stream, void (*kernel)(Params...), const Grid& grid,
            const std::type_identity_t<Params>&... args) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), grid.shared_bytes);
  // Older code has no wait in it, even on a card that could start it early.
  const unsigned attributes = current_card().code_version >= kHopper ? 1 : 0;
  cudaLaunchAttribute early_start{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid.blocks, grid.threads, grid.shared_bytes,
                                  stream,      &early_start, attributes};
  check(cudaLaunchKernelEx(&config, kernel, args...), "launching a kernel");
}

// How many blocks of a kernel the whole card runs at once.
template <typename... Params>
int64_t resident_blocks(void (*kernel)(Params...), int threads, size_t shared_bytes) {
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), shared_bytes);
  int per_sm = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel, threads, shared_bytes),
        "sizing a grid");
  return int64_t{per_sm} * current_card().multiprocessors;
}

// Calls `body` with a value of the element type.
template <typename Body>
void with_half_type(DType dtype, Body body) {
  if (dtype == DType::BF16) return body(__nv_bfloat16{});
  ST_ASSERT(dtype == DType::F16);
  body(__half{});
}

template <typename Body>
void with_type(DType dtype, Body body) {
  if (dtype == DType::F32) return body(float{});
  with_half_type(dtype, body);
}

inline bool starts_on_vectors(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kVector == 0;
}

inline bool is_whole_vectors(const Matrix& matrix) {
  return starts_on_vectors(matrix) && matrix.cols % kVector == 0;
}

}  // namespace shardtune::cuda
