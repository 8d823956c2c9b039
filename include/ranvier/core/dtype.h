// Between element types as run-time values and as C++ types.
#pragma once

#include "ranvier/core/dtype_enum.h"
#include "ranvier/core/half.h"

namespace ranvier {

/// Whether it is bool, an integer of whole bytes, or a float of 16 bits or more: the types that the
/// engine computes with.
RANVIER_HOST_DEVICE constexpr bool is_real(DType dtype) { return dtype <= DType::kBool; }

RANVIER_HOST_DEVICE constexpr bool is_floating(DType dtype) { return dtype <= DType::kBFloat16; }

RANVIER_HOST_DEVICE constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

RANVIER_HOST_DEVICE constexpr bool is_integer(DType dtype) {
  return dtype >= DType::kInt8 && dtype <= DType::kUInt64;
}

/// Bytes per element, signed like every other size in the engine.
RANVIER_HOST_DEVICE constexpr int64_t size_of(DType dtype) {
  return static_cast<int64_t>(dtype_size(dtype));
}

/// For messages.
RANVIER_HOST_DEVICE constexpr const char* name_of(DType dtype) {
  return dtype == DType::kNone ? "absent" : dtype_name(dtype);
}

template <class T>
RANVIER_HOST_DEVICE constexpr DType dtype_of() {
  if constexpr (kIsSame<T, Float16>) {
    return DType::kFloat16;
  } else if constexpr (kIsSame<T, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (kIsSame<T, float>) {
    return DType::kFloat32;
  } else if constexpr (kIsSame<T, double>) {
    return DType::kFloat64;
  } else if constexpr (kIsSame<T, bool>) {
    return DType::kBool;
  } else {
    static_assert(sizeof(T) <= 8 && T{1} / T{2} == 0, "not an element type of Ranvier");
    const DType narrowest = static_cast<T>(-1) < T{1} ? DType::kInt8 : DType::kUInt8;
    const int doublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
    return static_cast<DType>(static_cast<int>(narrowest) + doublings);
  }
}

template <class T>
struct TypeTag {
  using Type = T;
};

/// Calls `visitor(TypeTag<T>{})` with the C++ type of a floating-point `dtype`.
template <class Visitor>
RANVIER_HOST_DEVICE auto visit_floating(DType dtype, Visitor&& visitor) {
  if (dtype == DType::kFloat32) return visitor(TypeTag<float>{});
  if (dtype == DType::kFloat64) return visitor(TypeTag<double>{});
  if (dtype == DType::kFloat16) return visitor(TypeTag<Float16>{});
  return visitor(TypeTag<BFloat16>{});
}

/// The same for an integer `dtype`. Bool is visited as uint8_t.
template <class Visitor>
RANVIER_HOST_DEVICE auto visit_integer(DType dtype, Visitor&& visitor) {
  if (dtype == DType::kInt32) return visitor(TypeTag<int32_t>{});
  if (dtype == DType::kInt64) return visitor(TypeTag<int64_t>{});
  if (dtype == DType::kInt8) return visitor(TypeTag<int8_t>{});
  if (dtype == DType::kInt16) return visitor(TypeTag<int16_t>{});
  if (dtype == DType::kUInt16) return visitor(TypeTag<uint16_t>{});
  if (dtype == DType::kUInt32) return visitor(TypeTag<uint32_t>{});
  if (dtype == DType::kUInt64) return visitor(TypeTag<uint64_t>{});
  return visitor(TypeTag<uint8_t>{});
}

/// The same for any `dtype` that `is_real`.
template <class Visitor>
RANVIER_HOST_DEVICE auto visit_dtype(DType dtype, Visitor&& visitor) {
  return is_floating(dtype) ? visit_floating(dtype, visitor) : visit_integer(dtype, visitor);
}

}  // namespace ranvier
