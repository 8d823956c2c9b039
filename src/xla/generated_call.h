// The convention of the handlers ranvier_cpu_generated_dense and ranvier_cuda_generated_dense,
// which write out generated matrices in full. "..." stands for any leading axes, the same in all.
//
//   attribute "weight_kind"  int64 array of one WeightKind: kShared, kUniform or kNormal
//   argument 0  uint32 (..., 3)            the seed's low and high word, the float32 probability
//   result 0    bool (..., rows, cols)     whether the entry is present
//   result 1    float32 (..., rows, cols)  its u, and 0 where it is absent; kShared has no result 1
//
// Handlers write every element. For a probability outside [0, 1] the CPU raises an error; a GPU
// leaves the matrix empty, and the caller turns it into NaN.
#pragma once

#include "ranvier/error.h"
#include "ranvier/product.h"
#include "xla/call.h"

namespace ranvier::xla {

struct GeneratedDenseCall {
  WeightKind kind;
  int64_t groups;  ///< The product of the leading axes.
  int64_t rows;
  int64_t cols;
  const uint32_t* generators;
  uint8_t* pattern;
  float* draws;  ///< Null for kShared.
};

inline GeneratedDenseCall bind_generated_dense(const Call& call) {
  const std::span<const int64_t> attribute = call.int64_array("weight_kind");
  const XLA_FFI_Buffer& generators = call.arg(0);
  const XLA_FFI_Buffer& pattern = call.ret(0);
  if (attribute.size() != 1 || generators.rank < 1 || pattern.rank != generators.rank + 1) {
    refuse_other_version();
  }
  const auto kind = static_cast<WeightKind>(attribute[0]);
  return {kind,
          element_count(generators) / 3,
          pattern.dims[pattern.rank - 2],
          pattern.dims[pattern.rank - 1],
          static_cast<const uint32_t*>(generators.data),
          static_cast<uint8_t*>(pattern.data),
          kind == WeightKind::kShared ? nullptr : static_cast<float*>(call.ret(1).data)};
}

}  // namespace ranvier::xla
