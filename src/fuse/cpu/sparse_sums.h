// Spares a sweep the reading of a push's result, where that is nearly all zeros.
//
// After the push, the cache lines that its rows reached are marked. The sweep then moves just those
// into a block of zeros of its own, and its pass reads and clears that block instead.
#pragma once

#include <vector>

#include "fuse/cpu/event_lists.h"

namespace ranvier::fuse {

class SparseSums {
 public:
  /// The elements under one mark. Blocks must start at a multiple of it.
  static constexpr int64_t kLine = 16;

  static bool suits(const Product& push);

  explicit SparseSums(const Product& push);

  /// Tells the push which rows are active, so that it need not read the events. Returns whether any
  /// is. Until `mark`, the result must be read where it is.
  bool begin(Product& push, const EventLists& lists, int64_t turn);
  /// After the push has run, and so checked its rows. It marks nothing if they reach many lines.
  void mark(const Product& push);
  bool is_marked() const { return is_marked_; }
  int64_t element_bytes() const { return element_bytes_; }

  /// Moves those elements of `sums` to `block`, which must hold zeros, and leaves zeros.
  void move(std::byte* sums, Span elements, std::byte* block) const;

 private:
  int64_t element_bytes_;
  bool is_marked_ = false;
  int32_t count_ = 0;
  std::vector<int32_t> rows_;
  mutable std::vector<uint8_t> marks_;
};

}  // namespace ranvier::fuse
