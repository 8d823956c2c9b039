// Groups of trials on a GPU. Each is a grid of one block, and they lie along the launch's third
// axis, so they never wait for each other and the device may run them in any order.
//
// A carry that is not a group's own stays in that group's scratch memory. Its result may be the
// memory of its first value, which a later group must still read. So a second kernel writes it.
#pragma once

#include "ranvier/fuse/cuda_grid.h"
#include "ranvier/fuse/elementwise.h"

namespace ranvier::fuse {

/// Adds up kGroups arrays, which lie kStride bytes apart, in their order. One is just copied.
template <int64_t kSize, int64_t kGroups, int64_t kStride, class T>
RANVIER_DEVICE void gather_groups(const T* first, T* result) {
  for (int64_t i = gpu::grid_thread(); i < kSize; i += gpu::grid_threads()) {
    T sum = first[i];
    if constexpr (kGroups > 1) {
      for (int64_t group = 1; group < kGroups; ++group) {
        sum = op::add(sum, first[group * (kStride / int64_t{sizeof(T)}) + i]);
      }
    }
    result[i] = sum;
  }
}

}  // namespace ranvier::fuse
