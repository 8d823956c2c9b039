// The three primitives for a dense, row-major matrix.
#pragma once

#include "ranvier/cpu/active.h"
#include "ranvier/cpu/per_synapse.h"

namespace ranvier::cpu::detail {

struct DenseWeights {
  const void* data;
  DType dtype;
  bool are_finite;  ///< Whether that is promised.
};

template <class Sum>
struct DenseProducts {
  static size_t scratch_bytes(const Product& product, const Input& by_row, const Input& by_col);

  static void push(const DenseWeights& weights, const Input& x, const ActiveList& list,
                   const Sink& y, Resources resources);

  /// `wanted` may be null.
  static void pull(const DenseWeights& weights, const Input& x, const void* wanted, const Sink& y,
                   Resources resources);

  static void per_synapse(const Input& x, const Input& y, const EntrySink& result,
                          Resources resources);
};

/// For weights whose type is not Sum.
template <class Sum>
void push_any_type(const DenseWeights& weights, const Input& x, const ActiveList& list,
                   const Sink& y, const Resources& resources);

/// Each row picks its active columns. For few events too, whatever the type.
template <class Sum>
void pull_any_type(const DenseWeights& weights, const Input& x, const ActiveMask& active,
                   const Sink& y, const Resources& resources);

}  // namespace ranvier::cpu::detail
