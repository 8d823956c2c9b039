// From a run-time dtype to a C++ type:
//
//   RANVIER_DISPATCH_FLOATING(x.dtype(), T, { scale(x.data_ptr<T>(), x.numel()); });
//
// The body is compiled once for each type of the set, inside a lambda: `return` leaves the body,
// not the kernel. A dtype outside the set throws CheckError.
#pragma once

#include "ranvier/kernel/tensor.h"

// NOLINTBEGIN(bugprone-macro-parentheses): types and blocks cannot take parentheses.
#define RANVIER_DETAIL_CASE(name, type, T, ...) \
  case ::ranvier::kernel::DType::name: {        \
    using T [[maybe_unused]] = type;            \
    __VA_ARGS__;                                \
  } break;

#define RANVIER_DETAIL_SWITCH(dtype, expected, ...)                                                \
  [&](const ::ranvier::kernel::DType ranvier_dtype) {                                              \
    switch (ranvier_dtype) {                                                                       \
      __VA_ARGS__                                                                                  \
      default:                                                                                     \
        ::ranvier::kernel::detail::fail({__FILE__, __LINE__}, "unsupported dtype %s; expected %s", \
                                        ::ranvier::kernel::dtype_name(ranvier_dtype),              \
                                        static_cast<const char*>(expected));                       \
    }                                                                                              \
  }(dtype)
// NOLINTEND(bugprone-macro-parentheses)

#define RANVIER_DETAIL_FLOATING(...)               \
  RANVIER_DETAIL_CASE(Float32, float, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(Float64, double, __VA_ARGS__)

#define RANVIER_DETAIL_INDEX(...)                  \
  RANVIER_DETAIL_CASE(Int32, int32_t, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(Int64, int64_t, __VA_ARGS__)

#define RANVIER_DETAIL_INTEGRAL(...)                 \
  RANVIER_DETAIL_INDEX(__VA_ARGS__)                  \
  RANVIER_DETAIL_CASE(Int8, int8_t, __VA_ARGS__)     \
  RANVIER_DETAIL_CASE(Int16, int16_t, __VA_ARGS__)   \
  RANVIER_DETAIL_CASE(UInt8, uint8_t, __VA_ARGS__)   \
  RANVIER_DETAIL_CASE(UInt16, uint16_t, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(UInt32, uint32_t, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(UInt64, uint64_t, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(Bool, bool, __VA_ARGS__)

#define RANVIER_DETAIL_COMPLEX(...)                                           \
  RANVIER_DETAIL_CASE(Complex64, ::ranvier::kernel::complex64_t, __VA_ARGS__) \
  RANVIER_DETAIL_CASE(Complex128, ::ranvier::kernel::complex128_t, __VA_ARGS__)

#define RANVIER_DISPATCH_FLOATING(dtype, ...) \
  RANVIER_DETAIL_SWITCH(dtype, "float32 or float64", RANVIER_DETAIL_FLOATING(__VA_ARGS__))

#ifdef __CUDACC__
#define RANVIER_DISPATCH_FLOATING_AND_HALF(dtype, ...)                        \
  RANVIER_DETAIL_SWITCH(dtype, "float16, bfloat16, float32 or float64",       \
                        RANVIER_DETAIL_FLOATING(__VA_ARGS__)                  \
                            RANVIER_DETAIL_CASE(Float16, __half, __VA_ARGS__) \
                                RANVIER_DETAIL_CASE(BFloat16, __nv_bfloat16, __VA_ARGS__))
#else
#define RANVIER_DISPATCH_FLOATING_AND_HALF RANVIER_DISPATCH_FLOATING
#endif

#define RANVIER_DISPATCH_INTEGRAL(dtype, ...) \
  RANVIER_DETAIL_SWITCH(dtype, "an integer or bool", RANVIER_DETAIL_INTEGRAL(__VA_ARGS__))

#define RANVIER_DISPATCH_ALL_TYPES(dtype, ...)                         \
  RANVIER_DETAIL_SWITCH(dtype, "float32, float64, an integer or bool", \
                        RANVIER_DETAIL_FLOATING(__VA_ARGS__) RANVIER_DETAIL_INTEGRAL(__VA_ARGS__))

#define RANVIER_DISPATCH_COMPLEX(dtype, ...) \
  RANVIER_DETAIL_SWITCH(dtype, "complex64 or complex128", RANVIER_DETAIL_COMPLEX(__VA_ARGS__))

#define RANVIER_DISPATCH_ALL(dtype, ...)                                                          \
  RANVIER_DETAIL_SWITCH(dtype, "float32, float64, a complex type, an integer or bool",            \
                        RANVIER_DETAIL_FLOATING(__VA_ARGS__) RANVIER_DETAIL_INTEGRAL(__VA_ARGS__) \
                            RANVIER_DETAIL_COMPLEX(__VA_ARGS__))

#define RANVIER_DISPATCH_SIGNED_INDEX(dtype, ...) \
  RANVIER_DETAIL_SWITCH(dtype, "int32 or int64", RANVIER_DETAIL_INDEX(__VA_ARGS__))

#define RANVIER_DISPATCH_SIGNED_INDEX_PAIR(first, second, T1, T2, ...) \
  RANVIER_DISPATCH_SIGNED_INDEX(first, T1, RANVIER_DISPATCH_SIGNED_INDEX(second, T2, __VA_ARGS__))
