// The push that fills a Tally.
#pragma once

#include <vector>

#include "fuse/cpu_team.h"
#include "ranvier/product.h"

namespace ranvier::fuse {

/// Counts the events of a product that the plan tallies, into `product.result`.
///
/// Moving a cache line between cores can cost more than all the work on it. So each thread looks
/// for events in the share of their array that it wrote, and counts for the share of the targets
/// that it will read. Only the lists of active rows travel.
///
/// The pass that writes the events can have them listed block by block, while they are in L1. Their
/// rows then arrive from memory during the rest of that pass.
class TallyPush {
 public:
  /// The events are the elements from `offset` on of an array of `source_size`, which is written in
  /// `source_shares` shares. The counts are read in `shares`.
  TallyPush(const Product& product, std::span<std::byte> scratch, int64_t offset,
            int64_t source_size, int64_t source_shares, int64_t shares);

  static size_t scratch_bytes(const Product& product) {
    return product.matrix.rows * sizeof(int32_t);
  }

  /// Lists the events in a block of one share of their array. Between two runs, that must be done
  /// for all of the array, once, or for none of it.
  void list(const uint8_t* source, Span block, int64_t share);

  /// Throws as `cpu::run` does. `team` may be null if everything has one share.
  void run(Team* team);

  /// Makes every sum NaN, until the next run.
  void fill_with_nan() const;

 private:
  struct alignas(64) List {
    int32_t* rows = nullptr;
    size_t count = 0;
    bool is_made = false;
  };

  /// The rows among some elements of the events' array.
  Span rows_of(Span elements) const;

  template <class T, Connectivity C>
  void count(const C& conn, Team* team);

  const Product& product_;
  int64_t offset_;
  int64_t source_size_;
  std::vector<List> lists_;
  std::vector<std::exception_ptr> failures_;  // One for each share of the counts.
};

}  // namespace ranvier::fuse
