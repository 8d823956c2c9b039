// What the host tells the kernel of a fused loop.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::fuse {

/// As many as fit in a kernel's 4 KiB of parameters.
inline constexpr int kDirectBuffers = 500;

/// Scratch memory starts as zeros. Its first word counts arrivals at the grid's barriers. From here
/// on it lists the buffers that are not direct, in whole batches of kDirectBuffers.
inline constexpr int64_t kTableOffset = 128;

/// A list of events has this many counts, which steps take in turn. A step zeroes the next one's,
/// which no thread can still be reading, since a barrier lies between any listing and its walk.
inline constexpr int kListCounts = 4;

struct CudaLaunch {
  int64_t steps;
  int64_t reverse;
  char* scratch;
  /// The program's results, then its arguments.
  void* buffers[kDirectBuffers];
};

/// Calls `launch(is_loop, parameter)` for each batch of the table, and then for the loop.
template <class Launch>
void for_each_launch(int64_t steps, bool reverse, char* scratch, void* const* buffers,
                     int64_t count, const Launch& launch) {
  for (int64_t first = (count - 1) / kDirectBuffers * kDirectBuffers; first >= 0;
       first -= kDirectBuffers) {
    CudaLaunch parameter{steps, reverse, scratch, {}};
    if (first > 0) parameter.scratch += kTableOffset + (first - kDirectBuffers) * sizeof(void*);
    for (int k = 0; k < kDirectBuffers && first + k < count; ++k) {
      parameter.buffers[k] = buffers[first + k];
    }
    launch(first == 0, parameter);
  }
}

}  // namespace ranvier::fuse
