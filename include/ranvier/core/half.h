// The two 16-bit floating-point storage types. Arithmetic happens in float: see `convert`.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier {

/// IEEE 754 binary16.
struct Float16 {
  uint16_t bits;

  /// Rounds to nearest, ties to even.
  RANVIER_HOST_DEVICE static Float16 round(float value) {
#ifdef __CUDA_ARCH__
    Float16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#else
    const auto raw = bit_cast<uint32_t>(value);
    const uint32_t size = raw & 0x7fffffffU;
    // Adding one half leaves a subnormal's ten bits, rounded, at the bottom of the mantissa.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (size - 0x38000000U + 0xfffU + ((size >> 13) & 1U)) >> 13;
    uint32_t result = size < 0x38800000U ? subnormal : normal;
    if (size >= 0x47800000U) result = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    return {static_cast<uint16_t>(result | ((raw >> 16) & 0x8000U))};
#endif
  }

  RANVIER_HOST_DEVICE float widen() const {
#ifdef __CUDA_ARCH__
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
#else
    // No step makes a subnormal float, which a thread may flush to zero; and none branches, so
    // that loops over it vectorise.
    const auto size = static_cast<int32_t>(bits & 0x7fffU);
    const auto tiny = bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
    const uint32_t bias = size >= 0x7c00 ? 0x70000000U : 0x38000000U;
    const uint32_t normal = (static_cast<uint32_t>(size) << 13) + bias;
    const uint32_t is_tiny = 0U - static_cast<uint32_t>(size < 0x400);
    return bit_cast<float>((tiny & is_tiny) | (normal & ~is_tiny) | ((bits & 0x8000U) << 16));
#endif
  }
};

/// The upper half of a float.
struct BFloat16 {
  uint16_t bits;

  /// Rounds to nearest, ties to even.
  RANVIER_HOST_DEVICE static BFloat16 round(float value) {
    const auto raw = bit_cast<uint32_t>(value);
    const bool is_nan = (raw & 0x7fffffffU) > 0x7f800000U;
    const uint32_t rounded = is_nan ? raw | 0x400000U : raw + 0x7fffU + ((raw >> 16) & 1U);
    return {static_cast<uint16_t>(rounded >> 16)};
  }

  RANVIER_HOST_DEVICE float widen() const {
    return bit_cast<float>(static_cast<uint32_t>(bits) << 16);
  }
};

template <class T>
inline constexpr bool kIsHalf = kIsSame<T, Float16> || kIsSame<T, BFloat16>;

/// `static_cast` for every element type, the 16-bit floats included.
template <class To, class From>
RANVIER_HOST_DEVICE To convert(From value) {
  if constexpr (kIsSame<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(value.widen());
  } else if constexpr (kIsHalf<To>) {
    return To::round(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace ranvier
