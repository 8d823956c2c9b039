// The weight of each entry. These are views; they own nothing.
#pragma once

#include "ranvier/core/half.h"

namespace ranvier {

template <class W>
concept Weights = requires(const W& weights, int64_t entry) {
  W::kShared;
  convert<double>(weights.at(entry));
};

/// One weight for all entries. It is held by address because it may live on a device.
template <class T>
struct SharedWeight {
  static constexpr bool kShared = true;
  const T* value;

  RANVIER_HOST_DEVICE T at(int64_t /*entry*/) const { return *value; }
};

/// One weight per entry, in storage order.
template <class T>
struct SynapseWeights {
  static constexpr bool kShared = false;
  const T* values;

  RANVIER_HOST_DEVICE T at(int64_t entry) const { return values[entry]; }
};

/// Weights kept in another order than the entries, as under a reverse index.
template <class T, class Index>
struct PermutedWeights {
  static constexpr bool kShared = false;
  const T* stored;
  const Index* places;  ///< Must be valid: kernels do not check them.

  RANVIER_HOST_DEVICE T at(int64_t entry) const { return stored[places[entry]]; }
};

}  // namespace ranvier
