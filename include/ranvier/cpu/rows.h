// How kernels see a matrix: each row as runs of checked int32 targets with weights of the sums'
// type. Arrays that have those types already are read in place; others are converted a run at a
// time. Each kernel's inner loop therefore exists once, whatever the format and types.
#pragma once

#include <string>
#include <type_traits>

#include "ranvier/core/connectivity.h"
#include "ranvier/core/weights.h"
#include "ranvier/cpu/scratch.h"

namespace ranvier::cpu::detail {

template <class Sum>
struct Run {
  const int32_t* targets = nullptr;
  const Sum* weights = nullptr;  ///< Null if all entries weigh `shared`.
  Sum shared = 0;
  int64_t first = 0;  ///< The number of the first entry, in a stored matrix.
  int64_t size = 0;

  Sum weight(int64_t k) const { return weights == nullptr ? shared : weights[k]; }
};

/// Moves the next run's entries from `rest` to `run`. Returns false if there are none.
template <class Sum>
bool advance(Span& rest, Run<Sum>& run) {
  run.first = rest.begin;
  run.size = std::min<int64_t>(rest.size(), kRunLength);
  rest.begin += run.size;
  return run.size > 0;
}

/// Room for one converted run. Vectorised writers may overshoot a little.
template <class Sum>
struct RunBuffer {
  alignas(kCacheLine) int32_t targets[kRunLength + 32];
  alignas(kCacheLine) Sum weights[kRunLength + 32];
};

inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Where a row's indices and weights lie, for prefetching. The addresses may be anything.
struct Footprint {
  uintptr_t indices = 0;
  uintptr_t weights = 0;  ///< 0 if there are none to fetch.
  int64_t index_bytes = 0;
  int64_t weight_bytes = 0;

  void fetch() const {
    prefetch(indices);
    if (weights != 0) prefetch(weights);
  }

  void advance(uintptr_t entries) {
    indices += entries * index_bytes;
    weights += entries * weight_bytes;
  }

  /// For loops that take 16 entries at a time: a line of int32 or float.
  void fetch_and_advance() {
    fetch();
    advance(16);
  }

  /// Calls `visit(k)` for `count` entries, and meanwhile fetches as many from here on, a line at a
  /// time: asking for a whole row at once would stall on the queue of misses.
  template <int kUnrolled = 16, class Visit>
  void fetch_along(int64_t count, const Visit& visit) {
    int64_t k = 0;
    for (; k + 16 <= count; k += 16) {
      fetch_and_advance();
#pragma GCC unroll 1
      for (int64_t first = k; first < k + 16; first += kUnrolled) {
#pragma GCC unroll 16
        for (int64_t j = 0; j < kUnrolled; ++j) visit(first + j);
      }
    }
    // A row that does not start on a line ends on one more.
    Footprint tail = *this;
    tail.fetch_and_advance();
    if (k < count) tail.fetch();
    for (; k < count; ++k) visit(k);
  }
};

inline uintptr_t address_of(const void* array, int64_t index, int64_t element_bytes) {
  return reinterpret_cast<uintptr_t>(array) +
         static_cast<uintptr_t>(index) * static_cast<uintptr_t>(element_bytes);
}

/// These throw InvalidArgument.
[[noreturn, gnu::cold]] void refuse_index(const char* name, int64_t position,
                                          const std::string& value, int64_t limit);
[[noreturn, gnu::cold]] void refuse_span(int64_t row, Span span, int64_t entries);
void check_ends(int64_t rows, Span first, Span last, int64_t entries);

template <class Index>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_indices(const char* name, const Index* array,
                                                           int64_t first, int64_t limit) {
  while (is_target(static_cast<int64_t>(array[first]), limit)) ++first;
  refuse_index(name, first, std::to_string(+array[first]), limit);
}

/// `array[first]` onwards as `Narrow`, after checking that each lies from 0 up to `limit`.
template <class Narrow, class Index>
const Narrow* read_indices(const char* name, const Index* array, int64_t first, int64_t count,
                           int64_t limit, Narrow* buffer) {
  // Negative values become huge. `limit` fits in Narrow, and so in the wider of the two types.
  using Wide = std::make_unsigned_t<std::conditional_t<(sizeof(Index) > 4), Index, Narrow>>;
  Wide largest = 0;
  for (int64_t k = 0; k < count; ++k) {
    largest = std::max(largest, static_cast<Wide>(+array[first + k]));
  }
  if (largest >= static_cast<Wide>(limit)) refuse_indices(name, array, first, limit);
  if constexpr (kIsSame<Index, Narrow>) {
    return array + first;
  } else {
    for (int64_t k = 0; k < count; ++k) buffer[k] = static_cast<Narrow>(+array[first + k]);
    return buffer;
  }
}

template <class Sum, class T>
void read_weights(const SharedWeight<T>& weights, Run<Sum>& run, Sum* /*buffer*/) {
  run.shared = convert<Sum>(weights.at(0));
}

template <class Sum, Weights W>
void read_weights(const W& weights, Run<Sum>& run, Sum* buffer) {
  if constexpr (kIsSame<W, SynapseWeights<Sum>>) {
    run.weights = weights.values + run.first;
  } else {
    for (int64_t k = 0; k < run.size; ++k) buffer[k] = convert<Sum>(weights.at(run.first + k));
    run.weights = buffer;
  }
}

/// What a kernel needs of a matrix. `open` checks a row's offsets, and `next` its targets.
template <class R>
concept RowSource = requires(const R& source, int64_t row, typename R::Cursor cursor,
                             RunBuffer<typename R::Sum> buffer, Run<typename R::Sum> run) {
  source.rows() + source.cols() + source.entries();
  source.is_stored();
  source.prefetch_offsets(row);
  source.footprint(row).indices;
  cursor = source.open(row);
  source.next(cursor, buffer, run);
};

/// The work of an average row, in entries.
template <RowSource Rows>
int64_t row_cost(const Rows& matrix) {
  return matrix.entries() / std::max<int64_t>(matrix.rows(), 1) + 1;
}

/// How many rows ahead a walk over chosen rows fetches.
template <RowSource Rows>
int64_t prefetch_distance(const Rows& matrix) {
  return std::clamp<int64_t>(kPrefetchEntries / row_cost(matrix), 1, kMaxPrefetchRows);
}

/// A stored matrix whose types are known at compile time.
template <class SumType, Connectivity C, Weights W>
class StoredRows {
 public:
  using Sum = SumType;
  using Cursor = Span;

  StoredRows(const C& conn, const W& weights) : conn_(conn), weights_(weights) {
    if (conn.rows > 0) check_ends(conn.rows, conn.span(0), conn.span(conn.rows - 1), entries());
  }

  int64_t rows() const { return conn_.rows; }
  int64_t cols() const { return conn_.cols; }
  int64_t entries() const { return conn_.entries(); }
  bool is_stored() const { return true; }

  void prefetch_offsets(int64_t row) const {
    if constexpr (requires { conn_.indptr; }) __builtin_prefetch(conn_.indptr + row);
  }

  Footprint footprint(int64_t row) const {
    const int64_t first = conn_.span(row).begin;
    Footprint where{.index_bytes = sizeof(*conn_.indices)};
    where.indices = address_of(conn_.indices, first, where.index_bytes);
    if constexpr (requires { weights_.values; }) {
      where.weight_bytes = sizeof(*weights_.values);
      where.weights = address_of(weights_.values, first, where.weight_bytes);
    }
    return where;
  }

  Span open(int64_t row) const {
    const Span span = conn_.span(row);
    if (!span.lies_within(entries())) refuse_span(row, span, entries());
    return span;
  }

  bool next(Span& rest, RunBuffer<Sum>& buffer, Run<Sum>& run) const {
    if (!advance(rest, run)) return false;
    run.targets =
        read_indices("indices", conn_.indices, run.first, run.size, cols(), buffer.targets);
    read_weights(weights_, run, buffer.weights);
    return true;
  }

 private:
  C conn_;
  W weights_;
};

}  // namespace ranvier::cpu::detail
