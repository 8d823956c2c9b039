// Shared by the files of this directory.
#pragma once

#include "ranvier/kernel.h"

constexpr int kBlock = 256;

/// Never zero, which CUDA refuses.
inline unsigned blocks_for(int64_t threads) { return static_cast<unsigned>(threads / kBlock + 1); }

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }
