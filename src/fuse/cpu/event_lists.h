// The active rows of a push, listed by the threads that write its events.
//
// Moving a cache line between cores can cost more than all the work on it. So the pass that writes
// the events has them listed block by block, while they are in L1, and only the lists travel. The
// rows then arrive from memory during the rest of that pass.
//
// One pass may use a step's lists and write the next step's, so there are two sets, which
// alternate. A `turn` is the number of a step, in the order in which they run.
#pragma once

#include <memory>
#include <vector>

#include "fuse/cpu/team.h"
#include "fuse/cpu/tuning.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/product.h"

namespace ranvier::fuse {

/// Of compressed or fixed rows, with int32 indices and offsets.
template <class Visit>
void visit_connectivity(const MatrixRef& m, const Visit& visit) {
  const auto* indices = static_cast<const int32_t*>(m.indices.data);
  if (m.format == Format::kFixed) {
    return visit(FixedRows<>{m.rows, m.cols, m.entries / m.rows, indices});
  }
  visit(CompressedRows<>{m.rows, m.cols, m.entries, indices,
                         static_cast<const int32_t*>(m.indptr.data)});
}

template <Connectivity C>
void fetch_row(const C& conn, int64_t row) {
  const uintptr_t start =
      cpu::detail::address_of(conn.indices, conn.span(row).begin, sizeof(int32_t));
  for (uintptr_t line = 0; line < kFetchedLines; ++line) cpu::detail::prefetch(start + 64 * line);
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
}

class EventLists {
 public:
  /// The events of `rows` rows are the bools from `offset` on of an array that is written in the
  /// shares `sources`.
  EventLists(int64_t rows, int64_t offset, std::vector<Span> sources);

  /// Takes the matrix for a run, during which its indices must not move or change.
  void bind(const MatrixRef& matrix) { matrix_ = matrix; }

  /// Lists the events in a block of one share of their array. `is_first` empties the list first.
  void list(int64_t turn, const uint8_t* source, Span block, int64_t share, bool is_first) const;
  /// Lists all that `events` holds now, where no pass has.
  void list_all(int64_t turn, const void* events, Team* team) const;

  int64_t shares() const { return std::ssize(sources_); }
  /// The rows rise only within a block.
  std::span<const int32_t> rows(int64_t turn, int64_t share) const {
    const int32_t* list = lists_[turn & 1][share];
    return {list + 1, static_cast<size_t>(*list)};
  }

 private:
  struct alignas(64) Line {
    int32_t words[16];
  };

  /// The rows among some elements of the events' array.
  Span rows_of(Span elements) const;

  MatrixRef matrix_;
  int64_t offset_;
  std::vector<Span> sources_;
  std::unique_ptr<Line[]> memory_;
  /// For each share: a count, followed by that many rows.
  std::vector<int32_t*> lists_[2];
};

}  // namespace ranvier::fuse
