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
#define RANVIER_UNROLL_TWICE _Pragma("unroll 2")
#define RANVIER_ROLLED _Pragma("unroll 1")
#else
#define RANVIER_DEVICE inline
#define RANVIER_UNROLL
#define RANVIER_UNROLL_TWICE
#define RANVIER_ROLLED
#endif

namespace ranvier::cuda::detail {

inline constexpr int kWarp = 32;
inline constexpr int kWarps = kBlock / kWarp;

/// Blocks lie along x; y counts the groups of a product, and z a fused loop's groups of trials. A
/// block has kBlock threads, except in a fused loop that uses nothing wider than a warp from these
/// headers.
struct Position {
  uint32_t thread, block, blocks, layer, layers, threads, trial_group;
};

#ifdef __CUDACC__

RANVIER_DEVICE Position position() {
  return {threadIdx.x, blockIdx.x, gridDim.x, blockIdx.y, gridDim.y, blockDim.x, blockIdx.z};
}
RANVIER_DEVICE void barrier() { __syncthreads(); }
RANVIER_DEVICE bool block_any(bool vote) { return __syncthreads_or(vote) != 0; }
RANVIER_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }
RANVIER_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }
RANVIER_DEVICE int bit_count(uint32_t word) { return __popc(word); }

/// Rounds once, also in a fused loop, whose compiler may not fuse the two by itself.
RANVIER_DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
RANVIER_DEVICE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }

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

/// For unsigned integers.
template <class T>
RANVIER_DEVICE T atomic_exchange(T* target, T value) {
  if constexpr (sizeof(T) == 8) {
    return atomicExch(reinterpret_cast<unsigned long long*>(target), value);
  } else {
    return atomicExch(target, value);
  }
}

/// For floats. Stores `value` if the target still has the bits of `expected`.
template <class T>
RANVIER_DEVICE void atomic_replace(T* target, T expected, T value) {
  if constexpr (sizeof(T) == 8) {
    using Bits = unsigned long long;
    atomicCAS(reinterpret_cast<Bits*>(target), bit_cast<Bits>(expected), bit_cast<Bits>(value));
  } else {
    using Bits = unsigned;
    atomicCAS(reinterpret_cast<Bits*>(target), bit_cast<Bits>(expected), bit_cast<Bits>(value));
  }
}

/// Adds one to a counter in device memory, and waits until that has reached `expected`, modulo
/// 2^32. What any arriver had seen or written is then visible.
RANVIER_DEVICE void arrive_and_wait(uint32_t* counter, uint32_t expected) {
  uint32_t seen;
#if __CUDA_ARCH__ >= 700
  asm volatile("red.release.gpu.add.u32 [%0], 1;" : : "l"(counter) : "memory");
  do {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (static_cast<int32_t>(seen - expected) < 0);
#else
  __threadfence();
  atomicAdd(counter, 1U);
  do {
    seen = *static_cast<volatile uint32_t*>(counter);
  } while (static_cast<int32_t>(seen - expected) < 0);
  __threadfence();
#endif
}

/// Starts to bring device memory into the second-level cache.
RANVIER_DEVICE void prefetch(const void* address) {
  if (__isGlobal(address)) asm volatile("prefetch.L2 [%0];" : : "l"(address));
}

/// The shared memory that the launch asked for, aligned to 16 bytes. It starts uninitialised.
RANVIER_DEVICE char* launch_shared() {
  extern __shared__ uint4 launch_memory[];
  return reinterpret_cast<char*>(launch_memory);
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
inline int bit_count(uint32_t word) { return __builtin_popcount(word); }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
template <class T>
T atomic_exchange(T* target, T value);
template <class T>
void atomic_replace(T* target, T expected, T value);
void arrive_and_wait(uint32_t* counter, uint32_t expected);
void prefetch(const void* address);
char* launch_shared();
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
RANVIER_DEVICE int64_t grid_thread() {
  return int64_t{position().block} * position().threads + thread_index();
}
RANVIER_DEVICE int64_t grid_threads() { return int64_t{position().blocks} * position().threads; }

template <class T>
RANVIER_HOST_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace ranvier::cuda::detail
