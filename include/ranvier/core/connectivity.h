// Stored connectivity: which columns each row reaches. These are views; they own nothing.
//
// Entries are numbered in storage order, and a row owns one span of them. A row's targets may
// repeat and come in any order. Nothing here is trusted: kernels check every span and target
// that they read.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier {

/// The most rows or columns that a matrix may have. Entry counts are 64-bit.
inline constexpr int64_t kMaxNeurons = 0x7fffffff;

/// The entries from `begin` up to, but not including, `end`.
struct Span {
  int64_t begin;
  int64_t end;

  RANVIER_HOST_DEVICE int64_t size() const { return end - begin; }

  RANVIER_HOST_DEVICE bool lies_within(int64_t entries) const {
    return 0 <= begin && begin <= end && end <= entries;
  }
};

RANVIER_HOST_DEVICE bool is_target(int64_t index, int64_t cols) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(cols);
}

template <class C>
concept Connectivity = requires(const C& conn, int64_t i) {
  conn.rows + conn.cols + conn.entries();
  conn.span(i).size();
  static_cast<int64_t>(conn.indices[i]);
};

/// SciPy's CSR form: row i owns entries indptr[i] to indptr[i + 1].
template <class Index = int32_t, class Offset = int32_t>
struct CompressedRows {
  int64_t rows;
  int64_t cols;
  int64_t count;         ///< Length of `indices`.
  const Index* indices;  ///< The column of each entry.
  const Offset* indptr;  ///< rows + 1 offsets, rising from 0 to `count`.

  RANVIER_HOST_DEVICE int64_t entries() const { return count; }

  RANVIER_HOST_DEVICE Span span(int64_t row) const {
    return {static_cast<int64_t>(indptr[row]), static_cast<int64_t>(indptr[row + 1])};
  }
};

/// Every row has `fan_out` entries.
template <class Index = int32_t>
struct FixedRows {
  int64_t rows;
  int64_t cols;
  int64_t fan_out;
  const Index* indices;  ///< Row-major, (rows, fan_out).

  RANVIER_HOST_DEVICE int64_t entries() const { return rows * fan_out; }

  RANVIER_HOST_DEVICE Span span(int64_t row) const { return {row * fan_out, (row + 1) * fan_out}; }
};

}  // namespace ranvier
