// Runs CUDA kernels on the host, by defining what ranvier/cuda/device.h declares.
//
// Blocks run one after another, in a random order. The threads of a block are fibers, which switch
// at votes, shuffles, barriers and atomics. The seed decides who runs next: either any ready
// thread, or the one woken last, which lets a warp run as far ahead of the others as the barriers
// allow. Shared memory starts as junk in each block. Races between blocks, and weak memory
// ordering, are not modelled.
#pragma once

#include <array>
#include <cstring>
#include <functional>

#include "ranvier/cuda/device.h"

namespace ranvier::testing {

/// Runs `kernel` on each thread of a grid. Throws std::logic_error if the threads of a warp or a
/// block do not all reach the same vote, shuffle or barrier.
void emulate(uint32_t blocks, uint32_t layers, uint64_t seed, const std::function<void()>& kernel);

/// Waits for the warp, and returns what each lane gave. Lanes must agree on `kind`.
const std::array<uint64_t, 32>& exchange(uint64_t value, int kind);

/// May let another thread run.
void preempt();

/// Differs for each block that has ever run.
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
T& shared() {
  static T object;
  static uint64_t owner = 0;
  if (owner != testing::block_serial()) std::memset(static_cast<void*>(&object), 0x7b, sizeof(T));
  owner = testing::block_serial();
  return object;
}

}  // namespace ranvier::cuda::detail
