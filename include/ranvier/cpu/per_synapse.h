// Per-synapse: each entry (i, j) gets the sum over the batch of x[i] y[j].
//
// As in pull.h, silent elements are zeros, and a sum that is NaN is taken again without them.
#pragma once

#include <cmath>

#include "ranvier/cpu/rows.h"
#include "ranvier/cpu/tiles.h"
#include "ranvier/product.h"

namespace ranvier::cpu::detail {

/// A result with one element per entry.
struct EntrySink {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t entries = 0;
  bool accumulate = false;
  ArrayRef permutation;  ///< As in `MatrixRef`.

  /// Stores or adds the sums of one run of entries.
  template <class Sum>
  void store(int64_t first, int64_t count, const Sum* sums) const;

  /// Adds to the results at `places[k]`.
  template <class Sum>
  void add_at(const int64_t* places, int64_t count, const Sum* sums) const {
    visit_floating(dtype, [&]<class T>(TypeTag<T>) {
      T* results = static_cast<T*>(data);
      for (int64_t k = 0; k < count; ++k) {
        __builtin_prefetch(results + places[std::min(k + kScatteredAhead, count - 1)], 1);
        results[places[k]] = convert<T>(convert<Sum>(results[places[k]]) + sums[k]);
      }
    });
  }

  /// The result of entries whose terms are all silent.
  void store_nothing(Span span) const {
    if (accumulate) return;
    std::fill_n(static_cast<std::byte*>(data) + span.begin * size_of(dtype),
                span.size() * size_of(dtype), std::byte{0});
  }

  /// `where`, with the results from entry `first` on in the place of the weights.
  Footprint footprint(Footprint where, int64_t first) const {
    const bool permuted = permutation.present();
    where.weight_bytes = size_of(permuted ? permutation.dtype : dtype);
    where.weights = address_of(permuted ? permutation.data : data, first, where.weight_bytes);
    return where;
  }
};

/// The two operands of a per-synapse product, staged.
template <class Sum>
struct Factors {
  Tiles<Sum> x;
  Tiles<Sum> y;
  int64_t batch;
  bool x_is_sparse;
  bool y_is_sparse;

  static size_t scratch_bytes(const Input& by_row, const Input& by_col) {
    const int lanes = lanes_for<Sum>(by_row.shape.batch);
    return Tiles<Sum>::scratch_bytes(by_row.shape, lanes) +
           Tiles<Sum>::scratch_bytes(by_col.shape, lanes);
  }

  Factors(const Input& by_row, const Input& by_col, Resources& resources)
      : x(stage<Sum>(by_row, lanes_for<Sum>(by_row.shape.batch), resources)),
        y(stage<Sum>(by_col, x.lanes, resources)),
        batch(by_row.shape.batch),
        x_is_sparse(is_sparse(by_row.reading)),
        y_is_sparse(is_sparse(by_col.reading)) {}

  /// In how many vectors a row is not silent.
  int64_t active_vectors(int64_t row) const { return x_is_sparse ? x.nonzeros(row) : batch; }

  /// At most how many rows have work to do.
  int64_t visited_rows(const EntrySink& result) const {
    if (!result.accumulate || !x_is_sparse || batch != 1) return x.size;
    return x.size - std::count(x.data, x.data + x.size, Sum{0});
  }

  /// One entry's sum, by the definition.
  Sum exact(int64_t row, int64_t col) const {
    Sum total = 0;
    for (int64_t vector = 0; vector < batch; ++vector) {
      const Sum a = batch == 1 ? x.data[row] : x.at(vector, row);
      const Sum b = batch == 1 ? y.data[col] : y.at(vector, col);
      if ((!x_is_sparse || a != 0) && (!y_is_sparse || b != 0)) total += a * b;
    }
    return total;
  }

  /// The sums of a run, while the same stretch of a later row is fetched.
  void of_one_vector(Sum factor, const Run<Sum>& run, Footprint& ahead,
                     Sum* __restrict sums) const {
    for (int64_t first = 0; first < run.size; first += 16) {
      ahead.fetch_and_advance();
      const int64_t last = std::min(first + 16, run.size);
      for (int64_t k = first; k < last; ++k) sums[k] = factor * y.data[run.targets[k]];
    }
    ahead.fetch();
  }

  /// The same for a batch, one active vector at a time.
  void by_vectors(int64_t row, const Run<Sum>& run, Sum* __restrict sums) const {
    std::fill_n(sums, run.size, Sum{0});
    const int64_t lanes = x.lanes;
    for (int64_t vector = 0; vector < batch; ++vector) {
      const Sum factor = x.at(vector, row);
      if (x_is_sparse && factor == 0) continue;
      const Sum* values = y.tile(vector / lanes) + vector % lanes;
      for (int64_t k = 0; k < run.size; ++k) sums[k] += factor * values[run.targets[k] * lanes];
    }
  }

  /// The same, a tile at a time.
  template <class Neuron>
  void by_tiles(int64_t row, const Run<Sum>& run, Sum* __restrict sums) const {
    constexpr int64_t kLanes = Neuron::kCount;
    for (int64_t k = 0; k < run.size; ++k) {
      Neuron sum;
      for (int64_t tile = 0; tile < x.count; ++tile) {
        Neuron a;
        Neuron b;
        a.load(x.data + (tile * x.size + row) * kLanes);
        b.load(y.data + (tile * y.size + run.targets[k]) * kLanes);
        sum.add(a, b);
      }
      sums[k] = sum.total();
    }
  }

  void multiply(int64_t row, int64_t active, const Run<Sum>& run, Footprint& ahead,
                Sum* sums) const {
    if (batch == 1) {
      of_one_vector(x.data[row], run, ahead, sums);
    } else if (active == 1 || active * kSparseBatchRatio <= batch) {
      by_vectors(row, run, sums);
    } else {
      with_lanes<Sum>(x.lanes,
                      [&]<class Neuron>(TypeTag<Neuron>) { by_tiles<Neuron>(row, run, sums); });
    }
    if (!x_is_sparse && !y_is_sparse) return;
    int suspects = 0;
    for (int64_t k = 0; k < run.size; ++k) suspects |= static_cast<int>(std::isnan(sums[k]));
    for (int64_t k = 0; suspects != 0 && k < run.size; ++k) sums[k] = exact(row, run.targets[k]);
  }
};

/// `matrix` must be stored: its cursors are spans of entries.
template <RowSource Rows, class Sum = typename Rows::Sum>
void per_synapse(const Rows& matrix, const Input& x, const Input& y, const EntrySink& result,
                 Resources resources) {
  const Factors<Sum> factors(x, y, resources);
  const int64_t rows = matrix.rows();
  // An accumulating product never opens a silent row.
  const bool skips = result.accumulate && factors.x_is_sparse;
  const auto next_row = [&](int64_t row, int64_t end) -> int64_t {
    if (skips && factors.batch == 1) {
      const Sum* values = factors.x.data;
      return std::find_if(values + row, values + end, [](Sum value) { return value != 0; }) -
             values;
    }
    while (skips && row < end && factors.active_vectors(row) == 0) ++row;
    return row;
  };
  const int64_t work =
      capped_product(factors.visited_rows(result) * factors.x.count, row_cost(matrix));
  resources.for_ranges(rows, work, kTaskEntries, [&](int64_t begin, int64_t end) {
    RunBuffer<Sum> buffer;
    Run<Sum> run;
    alignas(kCacheLine) Sum sums[kRunLength];
    for (int64_t row = next_row(begin, end), later = 0; row < end; row = later) {
      auto cursor = matrix.open(row);
      later = next_row(row + 1, end);
      const int64_t coming = std::min(later, end - 1);
      Footprint ahead = result.footprint(matrix.footprint(coming), matrix.open(coming).begin);
      const int64_t active = factors.active_vectors(row);
      if (active == 0) result.store_nothing(cursor);
      while (active > 0 && matrix.next(cursor, buffer, run)) {
        factors.multiply(row, active, run, ahead, sums);
        result.store(run.first, run.size, sums);
      }
    }
  });
}

}  // namespace ranvier::cpu::detail
