// The three primitives on the CPU, as templates over connectivity and weights.
//
// They take their sums in double if the weights (or per-synapse results) are double, and in float
// otherwise. A wrong shape, or a bad index or offset in a row that is read, throws InvalidArgument.
// ranvier/product.h offers the same kernels prebuilt, for every format.
#pragma once

#include <vector>

#include "ranvier/cpu/per_synapse.h"
#include "ranvier/cpu/pull.h"
#include "ranvier/cpu/push.h"

namespace ranvier::cpu {

/// Scratch memory and threads, reused from one product to the next by one caller at a time.
class Context {
 public:
  /// `executor` may be null; it never changes a result.
  explicit Context(Executor* executor = nullptr) : executor_(executor) {}

  Executor* executor() const { return executor_; }

  /// Valid until the next call.
  std::span<std::byte> scratch(size_t bytes) {
    if (memory_.size() < bytes) memory_.resize(bytes);
    return memory_;
  }

 private:
  Executor* executor_;
  std::vector<std::byte> memory_;
};

namespace detail {

template <class T>
using SumFor = std::conditional_t<kIsSame<T, double>, double, float>;

template <Connectivity C, Weights W>
using RowsFor = StoredRows<SumFor<decltype(std::declval<W>().at(0))>, C, W>;

/// Checks the vectors on the rows' side and on the columns' side against a matrix.
void check_shapes(const char* operation, int64_t rows, int64_t cols, const VectorShape& by_row,
                  const VectorShape& by_col);

}  // namespace detail

/// y = x W. Cost follows the entries of the rows that are not silent.
template <Connectivity C, Weights W>
void push(const C& conn, const W& weights, const Input& x, const Output& y, Context& context) {
  using Rows = detail::RowsFor<C, W>;
  detail::check_shapes("push", conn.rows, conn.cols, x.shape, y.shape);
  const size_t bytes = detail::push_scratch_bytes<typename Rows::Sum>(conn.entries(), x, {y});
  detail::push(Rows(conn, weights), x, {}, {y}, {context.scratch(bytes), context.executor()});
}

/// y = W x.
template <Connectivity C, Weights W>
void pull(const C& conn, const W& weights, const Input& x, const Output& y, Context& context) {
  using Rows = detail::RowsFor<C, W>;
  detail::check_shapes("pull", conn.rows, conn.cols, y.shape, x.shape);
  const size_t bytes = detail::pull_scratch_bytes<typename Rows::Sum>(x);
  detail::pull(Rows(conn, weights), x, {y}, {context.scratch(bytes), context.executor()});
}

/// result[p] = the sum over the batch of by_row[row(p)] by_col[col(p)], for every entry p.
template <Connectivity C, class T>
void per_synapse(const C& conn, const Input& by_row, const Input& by_col, T* result,
                 Context& context) {
  using Sum = detail::SumFor<T>;
  detail::check_shapes("per_synapse", conn.rows, conn.cols, by_row.shape, by_col.shape);
  const Sum one = 1;
  const size_t bytes = detail::Factors<Sum>::scratch_bytes(by_row, by_col);
  detail::per_synapse(detail::RowsFor<C, SharedWeight<Sum>>(conn, {&one}), by_row, by_col,
                      {result, dtype_of<T>(), conn.entries()},
                      {context.scratch(bytes), context.executor()});
}

}  // namespace ranvier::cpu
