// XLA's element types as the engine's.
#pragma once

#include "ranvier/core/dtype.h"
#include "ranvier/error.h"
#include "xla/ffi/api/c_api.h"

namespace ranvier::xla {

/// kNone for any type beyond kComplex128.
inline DType dtype_of(XLA_FFI_DataType type) {
  // In the order of DType.
  constexpr XLA_FFI_DataType kTypes[] = {
      XLA_FFI_DataType_F16,  XLA_FFI_DataType_F32, XLA_FFI_DataType_F64, XLA_FFI_DataType_BF16,
      XLA_FFI_DataType_S8,   XLA_FFI_DataType_S16, XLA_FFI_DataType_S32, XLA_FFI_DataType_S64,
      XLA_FFI_DataType_U8,   XLA_FFI_DataType_U16, XLA_FFI_DataType_U32, XLA_FFI_DataType_U64,
      XLA_FFI_DataType_PRED, XLA_FFI_DataType_C64, XLA_FFI_DataType_C128};
  for (size_t code = 0; code < std::size(kTypes); ++code) {
    if (kTypes[code] == type) return static_cast<DType>(code);
  }
  return DType::kNone;
}

/// Throws InvalidArgument unless `is_real` holds for it.
inline DType dtype_of(const XLA_FFI_Buffer& buffer) {
  const DType dtype = dtype_of(buffer.dtype);
  if (is_real(dtype)) return dtype;
  throw InvalidArgument("Events must be bool, integers, or floats of 16, 32 or 64 bits.");
}

}  // namespace ranvier::xla
