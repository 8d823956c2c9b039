// The result of a dense product as a matrix, cut into blocks for caches and threads.
//
// No kernel's order of additions depends on where the cuts are, so they may follow the number of
// threads.
#pragma once

#include "ranvier/cpu/active.h"
#include "ranvier/cpu/tiles.h"
#include "ranvier/product.h"

namespace ranvier::cpu::detail {

struct DenseResult {
  void* data;
  DType dtype;
  int64_t rows;
  int64_t cols;
  bool is_transposed;  ///< Whether memory holds it column by column.
  bool accumulate;

  /// A row for each vector.
  static DenseResult of(const Sink& sink) {
    const auto& [data, dtype, shape] = sink.output;
    return {data, dtype, shape.batch, shape.size, shape.neuron_stride() != 1, sink.accumulate};
  }

  bool is_finite(Executor* executor) const {
    return all_finite(data, dtype, rows * cols, executor);
  }
};

/// Where the sums of one block are taken.
template <class Sum>
struct Block {
  Span rows;
  Span cols;
  Sum* sums;  ///< Of its first row and column.
  int64_t stride;
  bool is_fresh;  ///< Whether `sums` holds junk, and not what is added to.

  Sum* row(int64_t index) const { return sums + (index - rows.begin) * stride; }
};

struct Cuts {
  int64_t tasks;  ///< How many the work is enough for.
  int64_t most_rows;
  int64_t most_cols;  ///< A multiple of 64, like the first column of every block.
  bool prefers_columns;
};

template <class Body>
void for_spans(const DenseResult& result, const Cuts& cuts, Executor* executor, const Body& body) {
  const int64_t rows = result.rows;
  const int64_t cols = result.cols;
  if (cuts.tasks <= 1) executor = nullptr;
  if (executor == nullptr && rows <= cuts.most_rows && cols <= cuts.most_cols) {
    return body(Span{0, rows}, Span{0, cols});
  }
  // Each thread gets equally many tasks, and more than one only if they are long.
  const int64_t threads = executor == nullptr ? 1 : std::max(1, executor->threads());
  const int64_t each = std::clamp<int64_t>(cuts.tasks / (4 * threads), 1, kDenseTasksPerThread);
  const int64_t tasks = executor == nullptr ? 1 : std::min(cuts.tasks, each * threads);
  const auto units = ceil_div<int64_t>(cols, 64);
  int64_t down = ceil_div(rows, cuts.most_rows);
  int64_t across = ceil_div(cols, cuts.most_cols);
  if (cuts.prefers_columns) across = std::clamp(ceil_div(tasks, down), across, units);
  down = std::clamp(ceil_div(tasks, across), down, rows);
  across = std::clamp(ceil_div(tasks, down), across, units);
  parallel_for(executor, down * across, [&](int64_t task) {
    const int64_t i = task % down;
    const int64_t j = task / down;
    body(Span{rows * i / down, rows * (i + 1) / down},
         Span{units * j / across * 64, std::min(cols, units * (j + 1) / across * 64)});
  });
}

/// Bit i says whether row `first + i` of a mask has any bit in some words.
inline uint64_t live_rows(const ActiveMask& mask, int64_t first, int64_t count, Span words) {
  uint64_t live = 0;
  if (mask.words == 1) {
    for (int64_t i = 0; i < count; ++i) live |= uint64_t{mask.bits[first + i] != 0} << i;
    return live;
  }
  for (int64_t i = 0; i < count; ++i) {
    uint64_t any = 0;
    for (int64_t word = words.begin; word < words.end; ++word) any |= mask.of(first + i)[word];
    live |= uint64_t{any != 0} << i;
  }
  return live;
}

inline uint64_t low_bits(int64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

/// Rounds some of a block's rows to the result, or adds them to it.
template <class Sum>
void store_block(const Block<Sum>& block, uint64_t live, const DenseResult& result) {
  int64_t rows[64];
  int64_t count = 0;
  for_each_bit(&live, 0, 1, [&](int64_t i) { rows[count++] = block.rows.begin + i; });
  visit_floating(result.dtype, [&]<class T>(TypeTag<T>) {
    const auto put = [adds = result.accumulate](T& to, Sum sum) {
      to = convert<T>(adds ? convert<Sum>(to) + sum : sum);
    };
    for (int64_t j = 0; result.is_transposed && j < block.cols.size(); ++j) {
      T* column = static_cast<T*>(result.data) + (block.cols.begin + j) * result.rows;
      for (int64_t i = 0; i < count; ++i) put(column[rows[i]], block.row(rows[i])[j]);
    }
    for (int64_t i = 0; !result.is_transposed && i < count; ++i) {
      T* row = static_cast<T*>(result.data) + rows[i] * result.cols + block.cols.begin;
      for (int64_t j = 0; j < block.cols.size(); ++j) put(row[j], block.row(rows[i])[j]);
    }
  });
}

template <class Sum, class Compute>
[[gnu::noinline]] void compute_aside(Span rows, Span cols, const DenseResult& result,
                                     const ActiveMask* terms, const Compute& compute) {
  // The padding keeps a column's sums from competing for one set of the cache.
  constexpr int64_t kStride = (kDenseBlockBytes + kCacheLine) / sizeof(Sum);
  alignas(kCacheLine) Sum sums[64 * kStride];
  const Block<Sum> block{rows, cols, sums, kStride, true};
  const uint64_t live = terms == nullptr || !result.accumulate
                            ? low_bits(rows.size())
                            : live_rows(*terms, rows.begin, rows.size(), {0, terms->words});
  if (live == 0) return;
  compute(block);
  store_block(block, live, result);
}

/// Calls `compute(block)` for blocks that cover the result. Sums are taken in the result itself if
/// its type and order allow. With `terms`, rows that have none are not added to.
template <class Sum, class Compute>
void for_blocks(const DenseResult& result, Cuts cuts, const ActiveMask* terms, Executor* executor,
                const Compute& compute) {
  if (result.rows == 0 || result.cols == 0) return;
  const bool is_in_place = result.dtype == dtype_of<Sum>() && !result.is_transposed;
  if (!is_in_place) {
    cuts.most_rows = std::min<int64_t>(cuts.most_rows, 64);
    cuts.most_cols = std::min<int64_t>(cuts.most_cols, kDenseBlockBytes / sizeof(Sum));
  }
  for_spans(result, cuts, executor, [&](Span rows, Span cols) {
    if (!is_in_place) return compute_aside<Sum>(rows, cols, result, terms, compute);
    Sum* sums = static_cast<Sum*>(result.data) + rows.begin * result.cols + cols.begin;
    compute(Block<Sum>{rows, cols, sums, result.cols, !result.accumulate});
  });
}

}  // namespace ranvier::cpu::detail
