// The one list of element types. It stands apart from dtype.h because every user's kernel includes
// it, and should not meet the engine's helper names.
#pragma once

namespace ranvier {

/// The values are part of the kernels' ABI. Products and fused loops take the types up to kBool,
/// users' kernels those up to kComplex128, and layout plans all.
enum class DType : unsigned char {
  kFloat16,
  kFloat32,
  kFloat64,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,  ///< A byte; any but zero is true.
  kComplex64,
  kComplex128,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt4,  ///< Two to a byte; the one of even index is the low half.
  kUInt4,
  kNone = 255,  ///< The type of an array that is absent.

  // NOLINTBEGIN(readability-identifier-naming): brainevent's spelling, which users' kernels use.
  Float16 = kFloat16,
  Float32 = kFloat32,
  Float64 = kFloat64,
  BFloat16 = kBFloat16,
  Int8 = kInt8,
  Int16 = kInt16,
  Int32 = kInt32,
  Int64 = kInt64,
  UInt8 = kUInt8,
  UInt16 = kUInt16,
  UInt32 = kUInt32,
  UInt64 = kUInt64,
  Bool = kBool,
  Complex64 = kComplex64,
  Complex128 = kComplex128,
  Invalid = kNone,
  // NOLINTEND(readability-identifier-naming)
};

/// Whole bytes per element: 0 for the 4-bit types and for kNone.
#ifdef __CUDACC__
__host__ __device__
#endif
    constexpr decltype(sizeof(0)) dtype_size(DType dtype) {
  constexpr unsigned char kSizes[] = {2, 4, 8, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1, 8, 16, 1, 1};
  return dtype < DType::kInt4 ? kSizes[static_cast<int>(dtype)] : 0;
}

/// NumPy's spelling.
#ifdef __CUDACC__
__host__ __device__
#endif
    constexpr const char* dtype_name(DType dtype) {
  constexpr const char* kNames[] = {
      "float16",    "float32",     "float64",     "bfloat16", "int8",   "int16", "int32",
      "int64",      "uint8",       "uint16",      "uint32",   "uint64", "bool",  "complex64",
      "complex128", "float8_e4m3", "float8_e5m2", "int4",     "uint4"};
  return dtype <= DType::kUInt4 ? kNames[static_cast<int>(dtype)] : "invalid";
}

}  // namespace ranvier
