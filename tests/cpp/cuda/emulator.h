// Runs CUDA kernels on the host, by defining what ranvier/cuda/device.h declares.
//
// Threads are fibers, which switch at votes, shuffles, barriers and atomics. The seed decides who
// runs next: either any ready thread, or the one woken last, which lets a warp run as far ahead of
// the others as the barriers allow. Shared memory starts as junk in each block. Weak memory
// ordering is not modelled.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <utility>

#include "ranvier/cuda/device.h"

namespace ranvier::testing {

/// Runs `kernel` on each thread of a grid, one block after another in a random order. Throws
/// std::logic_error if the threads of a warp or a block do not all reach the same vote, shuffle or
/// barrier.
void emulate(uint32_t blocks, uint32_t layers, uint64_t seed, const std::function<void()>& kernel);

inline constexpr uint32_t kMostResident = 8;

/// The same for a cooperative launch: all blocks run at once. It also throws if they deadlock.
/// Groups of trials are such grids, which run one after another in a random order.
void emulate_together(uint32_t blocks, uint32_t threads, size_t shared_bytes, uint64_t seed,
                      const std::function<void()>& kernel, uint32_t groups = 1);

/// Waits for the warp, and returns what each lane gave. Lanes must agree on `kind`.
const std::array<uint64_t, 32>& exchange(uint64_t value, int kind);

/// May let another thread run.
void preempt();

/// Differs for each block that has ever run, and modulo kMostResident for those that run at once.
uint64_t block_serial();

}  // namespace ranvier::testing

namespace ranvier::cuda::detail {

template <class T>
T shuffle(T value, int source_lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, &testing::exchange(bits, sizeof(T)).at(source_lane), sizeof(T));
  return value;
}

template <class T>
T atomic_add(T* target, T term) {
  testing::preempt();
  const T before = *target;
  *target = before + term;
  return before;
}

template <class T>
T atomic_exchange(T* target, T value) {
  testing::preempt();
  return std::exchange(*target, value);
}

template <class T>
void atomic_replace(T* target, T expected, T value) {
  testing::preempt();
  using Bytes = std::array<char, sizeof(T)>;
  if (bit_cast<Bytes>(*target) == bit_cast<Bytes>(expected)) *target = value;
}

template <class T>
T& shared() {
  static T objects[testing::kMostResident];
  static uint64_t owners[testing::kMostResident];
  const uint64_t serial = testing::block_serial();
  const uint64_t own = serial % testing::kMostResident;
  if (owners[own] != serial) std::memset(static_cast<void*>(&objects[own]), 0x7b, sizeof(T));
  owners[own] = serial;
  return objects[own];
}

}  // namespace ranvier::cuda::detail
