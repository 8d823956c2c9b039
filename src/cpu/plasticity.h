// The per-synapse product of plasticity: each entry of a spiking row gains its target's value.
#pragma once

#include <limits>

#include "cpu/any_rows.h"
#include "ranvier/cpu/active_rows.h"
#include "ranvier/cpu/per_synapse.h"

namespace ranvier::cpu::detail {

/// Adds, and holds the sum within bounds. NaN stays.
template <class Sum>
struct BoundedAdd {
  Sum lower = -std::numeric_limits<Sum>::infinity();
  Sum upper = std::numeric_limits<Sum>::infinity();

  void operator()(Sum& weight, Sum gain) const {
    weight = std::min(std::max(weight + gain, lower), upper);
  }
};

template <class Sum>
void add_in_order(const Run<Sum>& run, const Sum* values, BoundedAdd<Sum> add, Footprint& ahead,
                  Sum* __restrict weights) {
  const int32_t* targets = run.targets;
  ahead.fetch_along(run.size,
                    [&](int64_t k) { add(weights[k], values[static_cast<uint32_t>(targets[k])]); });
}

template <class Sum>
void add_at_places(const Run<Sum>& run, const Sum* values, BoundedAdd<Sum> add, Footprint& ahead,
                   const EntrySink& result) {
  int64_t room[kRunLength];
  const int64_t* places =
      read_places(result.permutation, run.first, run.size, result.entries, room);
  auto* weights = static_cast<Sum*>(result.data);
  const int32_t* targets = run.targets;
  const int64_t last = run.size - 1;
  ahead.fetch_along(run.size, [&](int64_t k) {
    __builtin_prefetch(weights + places[std::min(k + kScatteredAhead, last)], 1);
    add(weights[places[k]], values[static_cast<uint32_t>(targets[k])]);
  });
}

/// For one vector of events by row and one of values by column, added to results of type Sum.
template <class Sum>
void update_spiking_rows(const AnyRows<Sum>& matrix, const Input& spikes, const Input& trace,
                         const EntrySink& result, BoundedAdd<Sum> add, Resources resources) {
  const ActiveMask active = find_active(spikes, {}, resources);
  if (active.total == 0) return;
  const Sum* values = stage<Sum>(trace, 1, resources).data;
  const auto footprint = [&](int64_t row) {
    return result.footprint(matrix.footprint(row), matrix.span(row).begin);
  };
  const auto update = [&](int64_t begin, int64_t end) {
    with_isa([&](auto /*isa*/) {
      RunBuffer<Sum> buffer;
      Run<Sum> run;
      const auto visit = [&](int64_t row, Footprint ahead) {
        for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
          if (result.permutation.present()) {
            add_at_places(run, values, add, ahead, result);
          } else {
            add_in_order(run, values, add, ahead, static_cast<Sum*>(result.data) + run.first);
          }
        }
      };
      for_each_active_row(matrix, active.bits, {begin, end}, footprint, visit);
    });
  };
  const int64_t work = capped_product(active.total, row_cost(matrix));
  resources.for_ranges(active.words, work, kTaskEntries, update);
}

}  // namespace ranvier::cpu::detail
