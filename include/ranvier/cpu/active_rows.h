// The walk over the rows that events select, with each row's memory fetched before its turn.
#pragma once

#include "ranvier/cpu/active.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

/// Calls `visit(row, ahead)` for each set bit of some words, in rising order. `ahead` is the
/// `footprint` of a later row, which the visit should fetch as it goes.
///
/// Rows queue up so that each is known well before its turn: first its offsets are fetched, then
/// the start of its entries, then all of them.
template <RowSource Rows, class FootprintOf, class Visit>
void for_each_active_row(const Rows& matrix, const uint64_t* bits, Span words,
                         const FootprintOf& footprint, const Visit& visit) {
  constexpr int kQueue = 256;
  const int64_t distance = prefetch_distance(matrix);
  int32_t queue[kQueue + 64];
  int64_t queued = 0;
  for (int64_t word = words.begin; word < words.end;) {
    const int64_t known = queued;
    for (; word < words.end && queued < kQueue; ++word) {
      for_each_bit(bits, word, word + 1, [&](int64_t row) {
        matrix.prefetch_offsets(row);
        queue[queued++] = static_cast<int32_t>(row);
      });
    }
    const auto later = [&](int64_t i) { return footprint(queue[std::min(i, queued - 1)]); };
    for (int64_t i = known; i < std::min(queued, 2 * distance); ++i) later(i).fetch();
    const int64_t ready = word < words.end ? queued - 2 * distance : queued;
    for (int64_t i = 0; i < ready; ++i) {
      later(i + 2 * distance).fetch();
      visit(queue[i], later(i + distance));
    }
    std::copy(queue + ready, queue + queued, queue);
    queued -= ready;
  }
}

}  // namespace ranvier::cpu::detail
