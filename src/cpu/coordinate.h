// The primitives for entries in no order. No row can be found without reading all of them, so
// these stream through the entries, and cost does not follow the events.
#pragma once

#include "cpu/any_rows.h"
#include "ranvier/cpu/active.h"
#include "ranvier/cpu/parts.h"
#include "ranvier/cpu/per_synapse.h"

namespace ranvier::cpu::detail {

/// Calls `visit(run, rows)` for the runs of a span of entries.
template <class Sum, class Visit>
void for_each_run(const MatrixRef& matrix, Span rest, const Visit& visit) {
  const AnyRows<Sum> source(matrix);
  RunBuffer<Sum> buffer;
  int32_t room[kRunLength];
  for (Run<Sum> run; advance(rest, run);) {
    source.read(buffer, run);
    visit(run, read_neurons("row", matrix.row_indices, run.first, run.size, matrix.rows, room));
  }
}

template <class Sum>
size_t coordinate_scratch_bytes(int64_t entries, const Input& x, const Sink& y) {
  return Tiles<Sum>::scratch_bytes(x.shape, 1) + ActiveMask::scratch_bytes(x.shape) +
         PartialSums<Sum>(y, 1, capped_product(entries, x.shape.batch)).scratch_bytes();
}

/// Push, or pull, which differs only in which end of an entry is its source.
template <class Sum>
void propagate(const MatrixRef& matrix, Primitive primitive, const Input& x, const ActiveList& list,
               const Sink& y, Resources resources) {
  const Tiles<Sum> vectors = stage<Sum>(x, 1, resources);
  const ActiveMask active = find_active(x, list, resources);
  PartialSums<Sum> sums(y, 1, capped_product(matrix.entries, x.shape.batch));
  sums.run(resources, [&](int64_t vector, int64_t part, Span /*band*/, Sum* out) {
    const Sum* values = vectors.tile(vector);
    const uint64_t* bits = active.of(vector);
    const Span share{matrix.entries * part / sums.parts(),
                     matrix.entries * (part + 1) / sums.parts()};
    for_each_run<Sum>(matrix, share, [&](const Run<Sum>& run, const int32_t* rows) {
      const int32_t* from = primitive == Primitive::kPush ? rows : run.targets;
      const int32_t* to = primitive == Primitive::kPush ? run.targets : rows;
      for (int64_t k = 0; k < run.size; ++k) {
        const auto source = static_cast<uint32_t>(from[k]);
        if (((bits[source / 64] >> (source % 64)) & 1U) == 0) continue;
        out[to[k]] += run.weight(k) * values[source];
      }
    });
  });
}

template <class Sum>
void per_coordinate(const MatrixRef& matrix, const Input& x, const Input& y,
                    const EntrySink& result, Resources resources) {
  const Factors<Sum> factors(x, y, resources);
  const int64_t work = capped_product(matrix.entries, factors.batch);
  resources.for_ranges(matrix.entries, work, kTaskEntries, [&](int64_t begin, int64_t end) {
    Sum sums[kRunLength];
    for_each_run<Sum>(matrix, {begin, end}, [&](const Run<Sum>& run, const int32_t* rows) {
      for (int64_t k = 0; k < run.size; ++k) sums[k] = factors.exact(rows[k], run.targets[k]);
      result.store(run.first, run.size, sums);
    });
  });
}

}  // namespace ranvier::cpu::detail
