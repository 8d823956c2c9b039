// What counts as an event.
#pragma once

#include "ranvier/core/half.h"

namespace ranvier {

/// True, or a value above zero. NaN is no event. Floats are judged by their bits, so that a
/// subnormal value is an event whether or not the thread flushes subnormals to zero.
template <class T>
RANVIER_HOST_DEVICE bool is_event(T value) {
  // Positive numbers, infinity included, have the bit patterns from 1 to that of infinity.
  if constexpr (kIsSame<T, Float16>) {
    return static_cast<uint16_t>(value.bits - 1) < 0x7c00U;
  } else if constexpr (kIsSame<T, BFloat16>) {
    return static_cast<uint16_t>(value.bits - 1) < 0x7f80U;
  } else if constexpr (kIsSame<T, float>) {
    return bit_cast<uint32_t>(value) - 1 < 0x7f800000U;
  } else if constexpr (kIsSame<T, double>) {
    return bit_cast<uint64_t>(value) - 1 < 0x7ff0000000000000U;
  } else {
    return value > T{0};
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
