// The result of a push of events through a shared weight, kept as the number of events that each
// target received. At a byte a target it stays in a nearer cache than sums would.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::fuse {

/// A view of memory that starts as zeros. Target i has `sum(counts()[i], weight(), rest()[i])`.
template <class T>
struct Tally {
  void* memory;
  int64_t size;

  RANVIER_HOST_DEVICE static T sum(int32_t count, T weight, T rest) {
#ifdef __FMA__
    if constexpr (kIsSame<T, float>) return __builtin_fmaf(static_cast<T>(count), weight, rest);
#endif
    return count * weight + rest;
  }

  RANVIER_HOST_DEVICE int64_t rest_offset() const { return 64 + ceil_div<int64_t>(size, 64) * 64; }

  /// All bits set if `rest` holds anything, and else 0.
  RANVIER_HOST_DEVICE int64_t& has_rest() const { return *static_cast<int64_t*>(memory); }
  /// Always finite, so that a count of 0 gives 0.
  RANVIER_HOST_DEVICE T& weight() const { return *reinterpret_cast<T*>(&has_rest() + 1); }
  RANVIER_HOST_DEVICE uint8_t* counts() const { return static_cast<uint8_t*>(memory) + 64; }
  /// What the counts cannot express.
  RANVIER_HOST_DEVICE T* rest() const {
    return reinterpret_cast<T*>(static_cast<uint8_t*>(memory) + rest_offset());
  }

  /// The same values as `rest() + first`. While all are zero, every reader gets the same few lines.
  RANVIER_HOST_DEVICE const T* rest_from(int64_t first) const {
    return rest() + (first & has_rest());
  }
};

}  // namespace ranvier::fuse
