// The prebuilt kernels for matrices in rows that have translation units of their own.
#pragma once

#include "cpu/any_rows.h"
#include "ranvier/cpu/active.h"
#include "ranvier/cpu/per_synapse.h"

namespace ranvier::cpu::detail {

/// `wanted` is null, or as `Product::wanted`.
template <class Sum>
void pull_any_rows(const MatrixRef& matrix, const Input& x, const void* wanted, const Sink& y,
                   const Resources& resources);

/// Computes a per-synapse product by the rows that are active in each vector, if that suits it, and
/// says whether it did. With `bounds`, it clips the entries that it adds to.
template <class Sum>
bool update_spiking_rows(const MatrixRef& matrix, const Input& x, const Input& y,
                         const EntrySink& result, const Sum* bounds, Resources resources);

/// Returns false, having changed nothing, unless the push goes through long rows with delays of a
/// byte, and is worth several threads.
template <class Sum>
bool push_by_delay(const MatrixRef& matrix, const Input& x, const ActiveList& list, const Sink& y,
                   Resources resources);

}  // namespace ranvier::cpu::detail
