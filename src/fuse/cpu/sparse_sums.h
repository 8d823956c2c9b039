// Spares a sweep the reading of a push's result, where that is nearly all zeros.
//
// After the push, the cache lines that its rows reached are marked. The sweep then moves just those
// into a block of zeros of its own, and its pass reads and clears that block instead. A pass that
// only adds them to another array runs on the marked lines alone.
#pragma once

#include <vector>

#include "fuse/cpu/event_lists.h"
#include "fuse/cpu/events.h"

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

  /// Calls `visit(span)` for each marked line among those elements, and takes its mark away.
  template <class Visit>
  void take_marked(const std::byte* sums, Span elements, const Visit& visit) const {
    const Span lines{elements.begin / kLine, ceil_div(elements.end, kLine)};
    cpu::detail::with_isa([&](auto isa) {
      for_each_event(isa, marks_.data(), lines, [&](int64_t line) {
        __builtin_prefetch(sums + line * kLine * element_bytes_, 1);
      });
      for_each_event(isa, marks_.data(), lines, [&](int64_t line) {
        visit(Span{line * kLine, std::min((line + 1) * kLine, elements.end)});
        marks_[line] = 0;
      });
    });
  }

 private:
  int64_t element_bytes_;
  bool is_marked_ = false;
  int32_t count_ = 0;
  std::vector<int32_t> rows_;
  mutable std::vector<uint8_t> marks_;
};

}  // namespace ranvier::fuse
