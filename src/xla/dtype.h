// XLA's element types as the engine's.
#pragma once

#include "ranvier/core/dtype.h"
#include "ranvier/error.h"
#include "xla/ffi/api/c_api.h"

namespace ranvier::xla {

inline DType dtype_of(const XLA_FFI_Buffer& buffer) {
  // In the order of DType.
  constexpr XLA_FFI_DataType kTypes[] = {
      XLA_FFI_DataType_F16, XLA_FFI_DataType_F32, XLA_FFI_DataType_F64, XLA_FFI_DataType_BF16,
      XLA_FFI_DataType_S8,  XLA_FFI_DataType_S16, XLA_FFI_DataType_S32, XLA_FFI_DataType_S64,
      XLA_FFI_DataType_U8,  XLA_FFI_DataType_U16, XLA_FFI_DataType_U32, XLA_FFI_DataType_U64,
      XLA_FFI_DataType_PRED};
  for (size_t code = 0; code < std::size(kTypes); ++code) {
    if (kTypes[code] == buffer.dtype) return static_cast<DType>(code);
  }
  throw InvalidArgument("Events must be bool, integers, or floats of 16, 32 or 64 bits.");
}

}  // namespace ranvier::xla
