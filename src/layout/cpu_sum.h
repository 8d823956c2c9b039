// A sum on the CPU. Each row of the destination is cut into chunks, whose totals stay in L1 while
// runs of the source are added to them, in an order that the step alone decides.
#pragma once

#include "layout/cpu_blocks.h"

namespace ranvier::layout::detail {

/// The loops that depend on the element type. Strides count elements.
struct SumLoops {
  void (*clear)(void* totals, int64_t count);
  /// Adds column i of each row of `terms` to total `first + i * step`, and prefetches the terms
  /// that lie `onward` from them.
  void (*add)(void* totals, int64_t first, int64_t step, const Block& terms, int64_t onward);
  /// Also clears the totals.
  void (*round)(void* totals, void* elements, int64_t count);
};

template <class T>
struct TypedSumLoops {
  using Sum = typename Adding<T>::Sum;
  static constexpr int64_t kBytes = sizeof(T);

  static Sum term(const char* from, int64_t index) {
    T element;
    std::memcpy(&element, from + index * kBytes, kBytes);
    return convert<Sum>(element);
  }

  static void clear(void* totals, int64_t count) {
    std::fill_n(static_cast<Sum*>(totals), count, Adding<T>::kZero);
  }

  /// Floats get the processor's widest vectors; integer sums are rare, and are built once.
  template <class Loop>
  static void vectorised(const Loop& loop) {
    if constexpr (std::is_floating_point_v<Sum>) {
      cpu::detail::with_isa(loop);
    } else {
      loop(0);
    }
  }

  static void add(void* totals, int64_t first, int64_t step, const Block& terms, int64_t onward) {
    constexpr int64_t kGroup = kLine / kBytes;
    Sum* const sums = static_cast<Sum*>(totals) + first;
    const int64_t stride = terms.from_col;
    const int64_t count = terms.cols;
    const int64_t whole = step == 1 && stride == 1 ? count / kGroup * kGroup : 0;
    for (int64_t row = 0; row < terms.rows; ++row) {
      const char* from = terms.from + row * terms.from_row * kBytes;
      if (whole > 0)
        vectorised([=](auto /*isa*/) {
          for (int64_t i = 0; i < whole; i += kGroup) {
            prefetch(reinterpret_cast<uintptr_t>(from) + (onward + i) * kBytes);
#pragma GCC ivdep
#pragma GCC unroll 1
            for (int64_t j = 0; j < kGroup; ++j) sums[i + j] += term(from, i + j);
          }
        });
      if (step != 0) {
        for (int64_t i = whole; i < count; ++i) sums[i * step] += term(from, i * stride);
        continue;
      }
      // Separate totals keep each addition from waiting for the last.
      Sum a = Adding<T>::kZero, b = a, c = a, d = a;
      int64_t i = 0;
      for (; i + 4 <= count; i += 4) {
        a += term(from, i * stride);
        b += term(from, (i + 1) * stride);
        c += term(from, (i + 2) * stride);
        d += term(from, (i + 3) * stride);
      }
      for (; i < count; ++i) a += term(from, i * stride);
      *sums += (a + b) + (c + d);
    }
  }

  static void round(void* totals, void* elements, int64_t count) {
    vectorised([=](auto /*isa*/) {
      Sum* __restrict sums = static_cast<Sum*>(totals);
      T* __restrict rounded = static_cast<T*>(elements);
      for (int64_t i = 0; i < count; ++i)
        rounded[i] = convert<T>(std::exchange(sums[i], Adding<T>::kZero));
    });
  }

  static constexpr SumLoops kLoops{clear, add, round};
};

inline const SumLoops& sum_loops(DType type) {
  if (type == DType::kUInt8) return TypedSumLoops<uint8_t>::kLoops;
  if (type == DType::kUInt16) return TypedSumLoops<uint16_t>::kLoops;
  if (type == DType::kUInt32) return TypedSumLoops<uint32_t>::kLoops;
  if (type == DType::kUInt64) return TypedSumLoops<uint64_t>::kLoops;
  if (type == DType::kBool) return TypedSumLoops<Flag>::kLoops;
  return *visit_floating(
      type, [](auto tag) { return &TypedSumLoops<typename decltype(tag)::Type>::kLoops; });
}

class Summer {
 public:
  Summer(Step& step, bool streams) : step_(step), loops_(sum_loops(step.sums)), streams_(streams) {
    // Short rows trade places with a long axis, and are then read side by side.
    Axis* last = step.axes + step.rank - 1;
    is_turned_ = step.rank > 1 && last->wide < kShortAxis && last[-1].wide > last->wide;
    if (is_turned_) std::swap(last[0], last[-1]);
    cols_ = *last;
    rows_ = count_of(step, step.rank - 1);
    chunks_ = ceil_div(cols_.count, kSumChunk);
  }

  int64_t tiles() const { return rows_ * chunks_; }

  void run(int64_t begin, int64_t end) const {
    alignas(kLine) char totals[kSumChunk * sizeof(double)];
    alignas(kLine) char elements[kSumChunk * sizeof(double)];
    const int64_t bytes = step_.bits / 8;
    Ahead nothing;
    loops_.clear(totals, std::min(kSumChunk, cols_.count));
    Chunk next = chunk_at(begin);
    for (int64_t tile = begin; tile < end; ++tile) {
      const auto [flat, col, row] = std::exchange(next, chunk_at(std::min(tile + 1, end - 1)));
      const int64_t onward = next.row.from - row.from + (next.col - col) * cols_.from;
      const int64_t count = std::min(kSumChunk, cols_.count - col);
      for (int64_t term = 0; term < row.terms; ++term) {
        const int64_t from = term == 0 ? row.from : sum_row(step_, flat, term).from;
        add_row(totals, step_.from + from * bytes, cols_.first + col, cols_.first + col + count,
                onward);
      }
      loops_.round(totals, elements, count);
      copy_words({step_.to + (row.to + col * cols_.to) * bytes, elements, 1, count, 0,
                  cols_.to * bytes, 0, bytes},
                 bytes, streams_ && count * bytes >= kLongRunBytes, nothing);
    }
    if (streams_) finish_streaming();
  }

 private:
  struct Chunk {
    int64_t flat, col;
    SumRow row;
  };

  Chunk chunk_at(int64_t tile) const {
    const int64_t flat = is_turned_ ? tile % rows_ : tile / chunks_;
    return {flat, (is_turned_ ? tile / rows_ : tile % chunks_) * kSumChunk,
            sum_row(step_, flat, 0)};
  }

  /// Adds what maps to the narrow indices from `low` up to `high`.
  void add_row(void* totals, const char* from, int64_t low, int64_t high, int64_t onward) const {
    const int64_t stride = cols_.from;
    if (cols_.narrow == 1) {
      return loops_.add(totals, 0, 0,
                        {.from = from, .rows = 1, .cols = cols_.wide, .from_col = stride}, 0);
    }
    for (int64_t at = 0; at < cols_.wide;) {
      const Run run = run_at(cols_, at);
      const int64_t length = std::min(run.length, cols_.wide - at);
      const bool is_period = cols_.map == Map::kWrap && length == cols_.narrow;
      const int64_t periods = is_period ? (cols_.wide - at) / length : 1;
      int64_t begin = 0;
      int64_t end = run.index >= low && run.index < high ? length : 0;
      if (run.step != 0) {
        begin = std::max<int64_t>(0, run.step > 0 ? low - run.index : run.index + 1 - high);
        end = std::min(length, run.step > 0 ? high - run.index : run.index + 1 - low);
      }
      if (begin < end) {
        const Block terms{.from = from + (at + begin) * stride * (step_.bits / 8),
                          .rows = periods,
                          .cols = end - begin,
                          .from_row = length * stride,
                          .from_col = stride};
        loops_.add(totals, run.index + begin * run.step - low, run.step, terms, onward);
      }
      at += length * periods;
    }
  }

  const Step& step_;
  const SumLoops& loops_;
  bool streams_;
  Axis cols_;
  int64_t rows_, chunks_;
  bool is_turned_;
};

}  // namespace ranvier::layout::detail
