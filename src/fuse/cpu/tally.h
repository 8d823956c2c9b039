// The push that fills a Tally.
#pragma once

#include <memory>
#include <vector>

#include "fuse/cpu/team.h"
#include "ranvier/product.h"

namespace ranvier::fuse {

/// Counts the events of a product that the plan tallies, into `product.result`.
///
/// Moving a cache line between cores can cost more than all the work on it. So the work is done by
/// the threads of the passes on either side, and only the lists of active rows travel:
///
/// 1. The pass that writes the events has them listed block by block, while they are in L1. Their
///    rows then arrive from memory during the rest of that pass.
/// 2. `begin` closes the lists, at the product's own place in the step.
/// 3. Each thread of the pass that reads the tally first counts for the targets that it will read.
///
/// One pass may do both 3 and the next step's 1, so there are two sets of lists, which alternate.
/// A `turn` is the number of a step, in the order in which they run.
class TallyPush {
 public:
  /// The events are the elements from `offset` on of an array of `source_size`, which is written in
  /// `source_shares` shares.
  TallyPush(const Product& product, int64_t offset, int64_t source_size, int64_t source_shares);

  /// Takes the addresses for a run, during which the matrix's indices must not move or change.
  void bind(const Product& product) { product_ = product; }

  /// Lists the events in a block of one share of their array. `is_first` empties the list first.
  void list(int64_t turn, const uint8_t* source, Span block, int64_t share, bool is_first) const;

  /// Takes the weight, and unless `is_listed` the events too, from where `product` has them now.
  void begin(int64_t turn, const Product& product, bool is_listed, Team* team) const;

  /// Throws as `cpu::run` does, and then leaves NaN in the targets.
  void count(int64_t turn, Span targets) const;

 private:
  struct alignas(64) Line {
    int32_t words[16];
  };

  /// The rows among some elements of the events' array.
  Span rows_of(Span elements) const;

  Product product_;
  int64_t offset_;
  int64_t source_size_;
  std::unique_ptr<Line[]> memory_;
  /// For each share: a count, followed by that many rows.
  std::vector<int32_t*> lists_[2];
};

}  // namespace ranvier::fuse
