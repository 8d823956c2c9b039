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
class TallyPush {
 public:
  /// The events are the elements from `offset` on of an array of `source_size`.
  TallyPush(int64_t shares, int64_t source_size, int64_t offset)
      : source_size_(source_size), offset_(offset), lists_(shares) {}

  static size_t scratch_bytes(const Product& product) {
    return product.matrix.rows * sizeof(int32_t);
  }

  /// Throws as `cpu::run` does. `team` may be null if there is one share.
  void run(const Product& product, std::span<std::byte> scratch, Team* team);

 private:
  struct alignas(64) List {
    std::span<const int32_t> rows;
    std::exception_ptr failure;
  };

  template <class T, Connectivity C>
  void count(const C& conn, const Product& product, Team* team);

  int64_t source_size_;
  int64_t offset_;
  std::vector<List> lists_;
};

}  // namespace ranvier::fuse
