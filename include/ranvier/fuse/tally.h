// The result of a push of events through a shared weight, kept as the number of events that each
// target received. At a byte a target it stays in a nearer cache than sums would.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::fuse {

/// The most elements that one call of a pass may take.
inline constexpr int64_t kMostPassElements = 2048;

/// A view of memory that starts as zeros.
template <class T>
struct Tally {
  void* memory;
  int64_t size;

  int64_t rest_offset() const { return 64 + ceil_div<int64_t>(size, 64) * 64; }

  /// All bits set if `rest` holds anything, and else 0.
  int64_t& has_rest() const { return *static_cast<int64_t*>(memory); }
  /// Other threads may meanwhile be reading their own targets.
  void note_rest() const { __atomic_store_n(&has_rest(), -1, __ATOMIC_RELAXED); }
  T& weight() const { return *reinterpret_cast<T*>(&has_rest() + 1); }
  uint8_t* counts() const { return static_cast<uint8_t*>(memory) + 64; }
  /// What the counts cannot express: their overflow, and all of a weight that is not finite.
  T* rest() const { return reinterpret_cast<T*>(static_cast<uint8_t*>(memory) + rest_offset()); }
};

/// How a pass reads a Tally.
template <class T>
class TallyReader {
 public:
  explicit TallyReader(const Tally<T>& tally)
      : counts(tally.counts()),
        mask_(__atomic_load_n(&tally.has_rest(), __ATOMIC_RELAXED)),
        rest_(mask_ != 0 ? tally.rest() : kZeros),
        weight_(__builtin_isfinite(tally.weight()) ? tally.weight() : 0) {}

  /// The same values as `rest() + first`. While all are zero, every reader gets the same few lines.
  const T* rest_from(int64_t first) const { return rest_ + (first & mask_); }

  T sum(int32_t count, T rest) const {
#ifdef __FMA__
    if constexpr (kIsSame<T, float>) return __builtin_fmaf(static_cast<T>(count), weight_, rest);
#endif
    return count * weight_ + rest;
  }

  const uint8_t* counts;

 private:
  alignas(64) static constexpr T kZeros[kMostPassElements] = {};

  int64_t mask_;
  const T* rest_;
  T weight_;
};

}  // namespace ranvier::fuse
