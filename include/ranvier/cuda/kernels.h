// All built-in kernels, and the kind that fixes their variant when they are compiled.
#pragma once

#include "ranvier/cuda/dense.h"
#include "ranvier/cuda/events.h"
#include "ranvier/cuda/generated.h"
#include "ranvier/cuda/matmul.h"
#include "ranvier/cuda/per_synapse.h"
#include "ranvier/cuda/pull.h"
#include "ranvier/cuda/push.h"
#include "ranvier/cuda/stages.h"

namespace ranvier::cuda::detail {

/// A byte that becomes whichever field of a Variant it initialises.
struct Field {
  int value;

  template <class T>
    requires(sizeof(T) == 1)
  RANVIER_HOST_DEVICE constexpr operator T() const {
    return static_cast<T>(value);
  }
};

/// `kFields` are the bytes of the variant.
template <class SumType, int... kFields>
struct FixedKind {
  static_assert(sizeof...(kFields) == sizeof(Variant));
  using Sum = SumType;

  RANVIER_HOST_DEVICE static constexpr Variant variant() {
    constexpr Variant kVariant{Field{kFields}...};
    return kVariant;
  }
};

}  // namespace ranvier::cuda::detail
