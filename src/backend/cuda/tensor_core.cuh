#pragma once
// The instructions that feed and run tensor cores, from Turing on.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

inline constexpr bool kCopiesAsync = kCodeVersion >= kAmpere;
template <typename T>
inline constexpr bool kHasTensorCoresFor = kCodeVersion >= kAmpere || std::is_same_v<T, __half>;

// A lane's place in a fragment: it holds columns 2 * pair and 2 * pair + 1 of row `group`.
__device__ inline int lane_group() { return lane_index() / 4; }
__device__ inline int lane_pair() { return threadIdx.x % 4; }

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline uint4 load_or_zeros(const void* from, bool is_inside) {
  return is_inside ? *static_cast<const uint4*>(from) : uint4{};
}

// Copies 16 bytes, or writes zeros and reads nothing. Turing does it at once.
__device__ inline void copy_async(uint32_t to_shared, const void* from, bool is_inside) {
  if constexpr (kCopiesAsync) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to_shared), "l"(from),
                 "r"(is_inside ? 16 : 0)
                 : "memory");
  } else {
    *static_cast<uint4*>(__cvta_shared_to_generic(to_shared)) = load_or_zeros(from, is_inside);
  }
}

// The same for four bytes.
__device__ inline void copy_word_async(uint32_t to_shared, const uint32_t* from, bool is_inside) {
  if constexpr (kCopiesAsync) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to_shared), "l"(from),
                 "r"(is_inside ? 4 : 0)
                 : "memory");
  } else {
    *static_cast<uint32_t*>(__cvta_shared_to_generic(to_shared)) = is_inside ? *from : 0;
  }
}

__device__ inline void commit_copies() {
  if constexpr (kCopiesAsync) asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kGroupsLeft>
__device__ void await_copies() {
  if constexpr (kCopiesAsync) asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

// Four 8 x 8 matrices of 16-bit elements. Each lane names one row.
template <bool kTransposed>
__device__ uint4 load_fragments(uint32_t row) {
  uint4 x;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(row)
                 : "memory");
  }
  return x;
}

// An 8 x 8 matrix that the warp holds as a fragment.
__device__ inline uint32_t transpose_fragment(uint32_t x) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(x));
  return x;
}

// sum [16 x 8] += a [16 x 16] * b [16 x 8]
template <typename T>
__device__ void mma(float4& sum, uint4 a, uint2 b) {
  if constexpr (!kHasTensorCoresFor<T>) {
    __trap();
  } else if constexpr (kCodeVersion < kAmpere) {
    for (const uint3 half : {uint3{a.x, a.y, b.x}, uint3{a.z, a.w, b.y}}) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
          "{%0,%1,%2,%3};"
          : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
          : "r"(half.x), "r"(half.y), "r"(half.z));
    }
  } else if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
}

}  // namespace shardtune::cuda
