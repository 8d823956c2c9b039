// A sum on the CPU. Each row of the destination is cut into chunks, whose totals stay in L1 while
// runs of the source are added to them, in an order that the step alone decides.
#pragma once

#include <algorithm>
#include <cstring>

#include "layout/engine.h"
#include "layout/tuning.h"

namespace ranvier::layout::detail {

/// The loops that depend on the element type. Strides count elements.
struct SumLoops {
  void (*clear)(void* totals, int64_t count);
  /// Adds element i of each of `rows` rows to total `first + i * step`.
  void (*add)(void* totals, int64_t first, int64_t step, const char* from, int64_t stride,
              int64_t count, int64_t rows, int64_t row_stride);
  void (*store)(const void* totals, char* to, int64_t stride, int64_t count);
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

  static void add(void* totals, int64_t first, int64_t step, const char* from, int64_t stride,
                  int64_t count, int64_t rows, int64_t row_stride) {
    Sum* __restrict sums = static_cast<Sum*>(totals) + first;
    for (int64_t row = 0; row < rows; ++row) {
      const char* terms = from + row * row_stride * kBytes;
      if (step == 1 && stride == 1) {
        for (int64_t i = 0; i < count; ++i) sums[i] += term(terms, i);
      } else if (step != 0) {
        for (int64_t i = 0; i < count; ++i) sums[i * step] += term(terms, i * stride);
      } else {
        // Separate totals keep each addition from waiting for the last.
        Sum a = Adding<T>::kZero, b = a, c = a, d = a;
        int64_t i = 0;
        for (; i + 4 <= count; i += 4) {
          a += term(terms, i * stride);
          b += term(terms, (i + 1) * stride);
          c += term(terms, (i + 2) * stride);
          d += term(terms, (i + 3) * stride);
        }
        for (; i < count; ++i) a += term(terms, i * stride);
        *sums += (a + b) + (c + d);
      }
    }
  }

  static void store(const void* totals, char* __restrict to, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const T element = convert<T>(static_cast<const Sum*>(totals)[i]);
      std::memcpy(to + i * stride * kBytes, &element, kBytes);
    }
  }

  static constexpr SumLoops kLoops{clear, add, store};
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
  explicit Summer(Step& step) : step_(step), loops_(sum_loops(step.sums)) {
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
    const int64_t bytes = step_.bits / 8;
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t flat = is_turned_ ? tile % rows_ : tile / chunks_;
      const int64_t col = (is_turned_ ? tile / rows_ : tile % chunks_) * kSumChunk;
      const int64_t count = std::min(kSumChunk, cols_.count - col);
      loops_.clear(totals, count);
      const SumRow row = sum_row(step_, flat, 0);
      for (int64_t term = 0; term < row.terms; ++term) {
        const int64_t from = term == 0 ? row.from : sum_row(step_, flat, term).from;
        add_row(totals, step_.from + from * bytes, cols_.first + col, cols_.first + col + count);
      }
      loops_.store(totals, step_.to + (row.to + col * cols_.to) * bytes, cols_.to, count);
    }
  }

 private:
  /// Adds what maps to the narrow indices from `low` up to `high`.
  void add_row(void* totals, const char* from, int64_t low, int64_t high) const {
    const int64_t stride = cols_.from;
    if (cols_.narrow == 1) return loops_.add(totals, 0, 0, from, stride, cols_.wide, 1, 0);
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
        loops_.add(totals, run.index + begin * run.step - low, run.step,
                   from + (at + begin) * stride * (step_.bits / 8), stride, end - begin, periods,
                   length * stride);
      }
      at += length * periods;
    }
  }

  const Step& step_;
  const SumLoops& loops_;
  Axis cols_;
  int64_t rows_, chunks_;
  bool is_turned_;
};

}  // namespace ranvier::layout::detail
