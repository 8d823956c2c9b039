// Finds the active ones among events that are bytes.
#pragma once

#include <algorithm>
#include <bit>

#include "ranvier/cpu/active.h"

namespace ranvier::fuse {

/// Calls `visit` for each active one of `rows`. Nearly all are silent, so each word of 64 costs as
/// little as it can, and no branch.
template <cpu::Isa kSet, class Visit>
void for_each_event(cpu::detail::IsaTag<kSet> isa, const uint8_t* events, Span rows,
                    const Visit& visit) {
  using cpu::detail::nonzero_bytes;
  if (rows.size() < 64) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (events[row] != 0) visit(row);
    }
    return;
  }
  constexpr int64_t kBlock = 4096;  // A word for each bit of `occupied`.
  for (int64_t first = rows.begin; first < rows.end; first += kBlock) {
    const int64_t left = std::min(rows.end - first, kBlock);
    uint64_t words[64 + 1];
    // A last, partial word is read so that it ends with the rows.
    words[left / 64] = nonzero_bytes(isa, events + first + left - 64) >> 1 >> (63 - left % 64);
    uint64_t occupied = words[left / 64] != 0 ? 1 : 0;
#pragma GCC unroll 4
    for (int64_t k = left / 64 - 1; k >= 0; --k) {
      words[k] = nonzero_bytes(isa, events + first + 64 * k);
      occupied = 2 * occupied + (words[k] != 0 ? 1 : 0);
    }
    while (occupied != 0) {
      const int k = std::countr_zero(occupied);
      visit(first + int64_t{64} * k + std::countr_zero(words[k]));
      words[k] &= words[k] - 1;
      occupied &= occupied - (words[k] == 0 ? 1 : 0);
    }
  }
}

}  // namespace ranvier::fuse
