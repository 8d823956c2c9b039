// All that the kernels ask of the hardware. A host compiler sees only declarations, which the tests
// define with an emulator.
//
// Every lane of a warp must reach each vote and shuffle, and every thread of a block each barrier.
#pragma once

#include "ranvier/core/portability.h"
#include "ranvier/cuda/tuning.h"

#ifdef __CUDACC__
#define RANVIER_DEVICE __device__ __forceinline__
#define RANVIER_UNROLL _Pragma("unroll")
#define RANVIER_ROLLED _Pragma("unroll 1")
#else
#define RANVIER_DEVICE inline
#define RANVIER_UNROLL
#define RANVIER_ROLLED
#endif

namespace ranvier::cuda::detail {

inline constexpr int kWarp = 32;
inline constexpr int kWarps = kBlock / kWarp;

/// Blocks lie along x; y counts the groups of a product.
struct Position {
  uint32_t thread, block, blocks, layer, layers;
};

#ifdef __CUDACC__

RANVIER_DEVICE Position position() {
  return {threadIdx.x, blockIdx.x, gridDim.x, blockIdx.y, gridDim.y};
}
RANVIER_DEVICE void barrier() { __syncthreads(); }
RANVIER_DEVICE bool block_any(bool vote) { return __syncthreads_or(vote) != 0; }
RANVIER_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }
RANVIER_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }

/// Keeps the compiler from delaying the warp's earlier loads until after its later ones.
RANVIER_DEVICE void issue_loads() { __syncwarp(); }

template <class T>
RANVIER_DEVICE T shuffle(T value, int source_lane) {
  return __shfl_sync(~0U, value, source_lane);
}

/// Returns the value before. With float, hardware flushes subnormal terms and sums to zero.
template <class T>
RANVIER_DEVICE T atomic_add(T* target, T term) {
  return atomicAdd(target, term);
}

/// The block's one object of type T. It starts uninitialised.
template <class T>
RANVIER_DEVICE T& shared() {
  __shared__ T object;
  return object;
}

/// Loads what will not be needed again, so that it does not push operands out of the caches.
template <class T>
RANVIER_DEVICE T load_once(const T* address) {
  if constexpr (sizeof(T) == 8) {
    return bit_cast<T>(__ldcs(reinterpret_cast<const unsigned long long*>(address)));
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(__ldcs(reinterpret_cast<const unsigned*>(address)));
  } else if constexpr (sizeof(T) == 2) {
    return bit_cast<T>(__ldcs(reinterpret_cast<const unsigned short*>(address)));
  } else {
    return *address;
  }
}

#else

Position position();
void barrier();
bool block_any(bool vote);
uint32_t ballot(bool vote);
inline void issue_loads() { ballot(true); }
inline int lowest_bit(uint32_t word) { return __builtin_ctz(word); }
template <class T>
T shuffle(T value, int source_lane);
template <class T>
T atomic_add(T* target, T term);
template <class T>
T& shared();
template <class T>
T load_once(const T* address) {
  return *address;
}

#endif

RANVIER_DEVICE int thread_index() { return static_cast<int>(position().thread); }
RANVIER_DEVICE int lane_index() { return static_cast<int>(position().thread % kWarp); }
RANVIER_DEVICE int warp_index() { return static_cast<int>(position().thread / kWarp); }

/// This thread's place among those of its layer of the grid, and their number.
RANVIER_DEVICE int64_t grid_thread() { return int64_t{position().block} * kBlock + thread_index(); }
RANVIER_DEVICE int64_t grid_threads() { return int64_t{position().blocks} * kBlock; }

template <class T>
RANVIER_HOST_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace ranvier::cuda::detail
