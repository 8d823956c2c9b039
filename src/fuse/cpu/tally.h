// The push that fills a Tally.
#pragma once

#include <vector>

#include "fuse/cpu/event_lists.h"

namespace ranvier::fuse {

/// The entries of a row from the first to the last that reaches some targets, counted from the
/// row's start. In a sorted row, all of them do.
struct Stretch {
  int32_t begin = 0;
  int32_t end = -1;  ///< Until it is known.
  bool has_others = true;
};

/// Counts the events of a product that the plan tallies, into `product.result`. Each thread of the
/// pass that reads the tally first counts for the targets that it will read, unless one has counted
/// for all.
class TallyPush {
 public:
  /// The counts are read in `readers` shares.
  TallyPush(const EventLists& lists, int64_t readers) : lists_(lists), stretches_(readers) {}

  /// Takes the addresses for a run, during which the matrix's indices must not move or change.
  void bind(const Product& product);

  /// Takes the weight from where `product` has it now, at its own place in the step.
  void begin(const Product& product) const;

  /// How many there are to count, if the active rows have the mean length.
  int64_t events(int64_t turn) const;

  /// Throws as `cpu::run` does, and then leaves NaN in the targets.
  void count(int64_t turn, Span targets, int64_t share) const;

 private:
  const EventLists& lists_;
  Product product_;
  /// For each share that reads, if rows are long: its stretch of each row that it has met.
  mutable std::vector<std::vector<Stretch>> stretches_;
};

}  // namespace ranvier::fuse
