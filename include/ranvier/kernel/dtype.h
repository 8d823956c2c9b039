// The element types of a Tensor.
#pragma once

#include "ranvier/core/dtype_enum.h"
#include "ranvier/kernel/check.h"

#ifdef __CUDACC__
#ifndef RANVIER_KERNEL_LEAN
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's own types.
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
#endif

namespace ranvier {
namespace kernel {

using ranvier::DType;
using ranvier::dtype_name;
using ranvier::dtype_size;

// Storage only: these have no arithmetic.
// NOLINTBEGIN(readability-identifier-naming): named like the fixed-width integers.
struct float16_t {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};
struct complex64_t {
  float real, imag;
};
struct complex128_t {
  double real, imag;
};
// NOLINTEND(readability-identifier-naming)

namespace detail {

inline Message& operator<<(Message& message, DType dtype) { return message << dtype_name(dtype); }
inline Message& operator<<(Message&& message, DType dtype) { return message << dtype; }

/// The dtypes that a pointer of some type may read: its own, and any with the same meaning.
struct Access {
  DType own = DType::Invalid;
  DType also = DType::Invalid;
  DType further = DType::Invalid;

  constexpr bool allows(DType dtype) const {
    return own == DType::Invalid || dtype == own || dtype == also || dtype == further;
  }
};

// Chosen by overloading on the pointer's type. Types without a dtype, such as char or float4, fall
// to the first and are not checked.
constexpr Access access_of(const volatile void*) { return {}; }
constexpr Access access_of(const float*) { return {DType::Float32, DType::Complex64}; }
constexpr Access access_of(const double*) { return {DType::Float64, DType::Complex128}; }
constexpr Access access_of(const bool*) { return {DType::Bool}; }
constexpr Access access_of(const int8_t*) { return {DType::Int8, DType::Bool}; }
constexpr Access access_of(const uint8_t*) { return {DType::UInt8, DType::Bool}; }
constexpr Access access_of(const int16_t*) { return {DType::Int16}; }
constexpr Access access_of(const uint16_t*) {
  return {DType::UInt16, DType::Float16, DType::BFloat16};
}
constexpr Access access_of(const int32_t*) { return {DType::Int32}; }
constexpr Access access_of(const uint32_t*) { return {DType::UInt32}; }
constexpr Access access_of(const long*) { return {DType::Int64}; }
constexpr Access access_of(const long long*) { return {DType::Int64}; }
constexpr Access access_of(const unsigned long*) { return {DType::UInt64}; }
constexpr Access access_of(const unsigned long long*) { return {DType::UInt64}; }
constexpr Access access_of(const float16_t*) { return {DType::Float16}; }
constexpr Access access_of(const bfloat16_t*) { return {DType::BFloat16}; }
constexpr Access access_of(const complex64_t*) { return {DType::Complex64}; }
constexpr Access access_of(const complex128_t*) { return {DType::Complex128}; }
#ifdef __CUDACC__
constexpr Access access_of(const __half*) { return {DType::Float16}; }
constexpr Access access_of(const __nv_bfloat16*) { return {DType::BFloat16}; }
#endif

/// std::complex and its look-alikes.
template <class Complex, class = decltype(static_cast<const Complex*>(nullptr)->imag())>
constexpr Access access_of(const Complex*) {
  return {sizeof(Complex) == 8 ? DType::Complex64 : DType::Complex128};
}

}  // namespace detail
}  // namespace kernel
}  // namespace ranvier
