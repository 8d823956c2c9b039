// What counts as an event.
#pragma once

#include "ranvier/core/half.h"

namespace ranvier {

/// Any value but zero, NaN included. Floats are judged by their bits without the sign, so that a
/// subnormal value is an event whether or not the thread flushes subnormals to zero.
template <class T>
RANVIER_HOST_DEVICE bool is_event(T value) {
  if constexpr (kIsHalf<T>) {
    return (value.bits & 0x7fffU) != 0;
  } else if constexpr (kIsSame<T, float>) {
    return bit_cast<uint32_t>(value) << 1 != 0;
  } else if constexpr (kIsSame<T, double>) {
    return bit_cast<uint64_t>(value) << 1 != 0;
  } else {
    return value != T{0};
  }
}

/// How a product reads the elements of an operand.
enum class Reading : uint8_t {
  kValues,     ///< As numbers, with IEEE arithmetic: zero times an infinite weight is NaN.
  kEvents,     ///< Through `is_event`. An event counts as 1; anything else adds nothing at all.
  kNonzero,    ///< As numbers of any type, but a zero adds nothing at all: graded events.
  kBits,       ///< Events in uint32 words along the neuron axis: neuron i is bit i % 32 of i / 32.
  kBatchBits,  ///< The same along the batch axis. Padding bits are ignored in both.
};

/// Whether silent elements are skipped, so that cost can follow the others.
RANVIER_HOST_DEVICE constexpr bool is_sparse(Reading reading) {
  return reading != Reading::kValues;
}

RANVIER_HOST_DEVICE constexpr bool is_packed(Reading reading) {
  return reading == Reading::kBits || reading == Reading::kBatchBits;
}

/// Whether every element that is not silent counts as 1.
RANVIER_HOST_DEVICE constexpr bool is_binary(Reading reading) {
  return reading == Reading::kEvents || is_packed(reading);
}

}  // namespace ranvier
