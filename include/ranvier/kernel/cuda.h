// Reductions and atomic sums for CUDA kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace ranvier {
namespace kernel {

/// Combines `value` over the 32 lanes of a warp, which must all call it. Every lane gets the
/// result.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return max(a, b); });
}

template <class T>
__device__ __forceinline__ T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return min(a, b); });
}

__device__ __forceinline__ void atomic_add(float* sum, float value) { atomicAdd(sum, value); }
__device__ __forceinline__ void atomic_add(double* sum, double value) { atomicAdd(sum, value); }

// The 16-bit forms round after every addition: accumulate long sums in float.
__device__ __forceinline__ void atomic_add(__half* sum, float value) {
  atomicAdd(sum, __float2half(value));
}

__device__ __forceinline__ void atomic_add(__nv_bfloat16* sum, float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  auto* bits = reinterpret_cast<unsigned short*>(sum);
  unsigned short seen = *bits;
  unsigned short expected;
  do {
    expected = seen;
    const float total = __bfloat162float(__ushort_as_bfloat16(expected)) + value;
    seen = atomicCAS(bits, expected, __bfloat16_as_ushort(__float2bfloat16(total)));
  } while (seen != expected);
#else
  atomicAdd(sum, __float2bfloat16(value));
#endif
}

}  // namespace kernel
}  // namespace ranvier
