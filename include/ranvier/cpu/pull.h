// Pull: each row sums over its entries.
//
// Silent elements are staged as zeros and multiplied like any other. That is wrong only under a
// weight that is not finite, and then gives NaN; so a sum that is NaN is taken again, with care.
#pragma once

#include <cmath>
#include <utility>

#include "ranvier/cpu/rows.h"
#include "ranvier/cpu/tiles.h"

namespace ranvier::cpu::detail {

/// The sum of weight(k) x[target]. Separate loads beat gather instructions on current processors.
template <class Sum, class Tag>
Sum dot(const Run<Sum>& run, const Sum* x, Footprint& ahead) {
  using Group = Lanes<Sum, 16, Tag>;
  constexpr int64_t kStep = Group::kCount;
  const auto add = [&](Group& sum, int64_t k) {
    const auto at = [&](int64_t j) { return x[static_cast<uint32_t>(run.targets[k + j])]; };
    Group values;
    if constexpr (kStep == 4) {
      values.registers[0] = typename Group::Register{at(0), at(1), at(2), at(3)};
    } else {
      values.registers[0] = typename Group::Register{at(0), at(1)};
    }
    if (run.weights == nullptr) return sum.add(values, run.shared);
    Group weights;
    weights.load(run.weights + k);
    sum.add(values, weights);
  };
  Group even;
  Group odd;
  int64_t k = 0;
  for (; k + 16 <= run.size; k += 16) {
    ahead.fetch_and_advance();
    for (int64_t j = k; j < k + 16; j += 2 * kStep) {
      add(even, j);
      add(odd, j + kStep);
    }
  }
  ahead.fetch();
  for (; k + kStep <= run.size; k += kStep) add(even, k);
  even.add(odd, Sum{1});
  Sum total = even.total();
  for (; k < run.size; ++k) total += run.weight(k) * x[run.targets[k]];
  return total;
}

template <class Tag, RowSource Rows, class Sum = typename Rows::Sum>
void pull_vector(const Rows& matrix, const Sum* x, int64_t first, int64_t count, Sum* sums) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  for (int64_t i = 0; i < count; ++i) {
    Sum total = 0;
    Footprint ahead = matrix.footprint(first + i);
    ahead.advance(kStreamAheadEntries);
    for (auto cursor = matrix.open(first + i); matrix.next(cursor, buffer, run);) {
      total += dot<Sum, Tag>(run, x, ahead);
    }
    sums[i] = total;
  }
}

/// The same for short stored rows, whose entries are checked and multiplied many rows at a time.
template <RowSource Rows, class Sum = typename Rows::Sum>
void pull_short_rows(const Rows& matrix, const Sum* x, int64_t first, int64_t count, Sum* sums) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  Sum terms[kRunLength];
  auto rest = matrix.open(first);
  rest.end = matrix.open(first + count - 1).end;
  Footprint ahead = matrix.footprint(first);
  ahead.advance(kStreamAheadEntries);
  int64_t i = 0;
  Sum total = 0;
  while (matrix.next(rest, buffer, run)) {
    ahead.fetch_along<4>(run.size, [&, own = run](int64_t j) {
      terms[j] = own.weight(j) * x[static_cast<uint32_t>(own.targets[j])];
    });
    const int64_t start = run.first;
    const int64_t size = run.size;
    for (int64_t k = 0; i < count; ++i) {
      const int64_t end = matrix.open(first + i).end - start;
      for (const int64_t stop = std::min(end, size); k < stop; ++k) {
        total += terms[k];
        asm volatile("");  // A vectorised loop takes longer to start than such a row to add.
      }
      if (end > size) break;
      sums[i] = std::exchange(total, Sum{0});
    }
  }
  // These rows are empty, unless the offsets fall somewhere, which opening them reports.
  for (; i < count; ++i) {
    matrix.open(first + i);
    sums[i] = 0;
  }
}

template <class Neuron, RowSource Rows, class Sum = typename Rows::Sum>
void pull_tile(const Rows& matrix, const Sum* x, int64_t first, int64_t count, Sum* sums) {
  constexpr int64_t kLanes = Neuron::kCount;
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  const auto add = [&](Neuron& sum, int64_t k) {
    Neuron source;
    source.load(x + run.targets[k] * kLanes);
    sum.add(source, run.weight(k));
  };
  for (int64_t i = 0; i < count; ++i) {
    Neuron even;
    Neuron odd;
    Footprint ahead = matrix.footprint(first + i);
    ahead.advance(kStreamAheadEntries);
    for (auto cursor = matrix.open(first + i); matrix.next(cursor, buffer, run);) {
      int64_t k = 0;
      for (; k + 2 <= run.size; k += 2) {
        if (k % 16 == 0) ahead.fetch_and_advance();
        add(even, k);
        add(odd, k + 1);
      }
      if (k < run.size) add(even, k);
    }
    even.add(odd, Sum{1});
    even.store(sums + i * kLanes);
  }
}

/// One row's sum for one lane, without the silent elements.
template <RowSource Rows, class Sum = typename Rows::Sum>
[[gnu::cold]] Sum pull_active(const Rows& matrix, const Sum* x, int64_t lanes, int64_t row) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  Sum total = 0;
  for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
    for (int64_t k = 0; k < run.size; ++k) {
      const Sum value = x[run.targets[k] * lanes];
      if (value != 0) total += run.weight(k) * value;
    }
  }
  return total;
}

template <class Sum>
size_t pull_scratch_bytes(const Input& x) {
  return Tiles<Sum>::scratch_bytes(x.shape, lanes_for<Sum>(x.shape.batch));
}

template <RowSource Rows, class Sum = typename Rows::Sum>
void pull(const Rows& matrix, const Input& x, const Sink& y, Resources resources) {
  constexpr int64_t kBlockSums = 1024;
  const int lanes = lanes_for<Sum>(x.shape.batch);
  const Tiles<Sum> tiles = stage<Sum>(x, lanes, resources);
  const int64_t rows = matrix.rows();
  // One item is one row of one tile; a block of them stays within a tile.
  const auto pull_items = [&](int64_t item, int64_t end) {
    alignas(kCacheLine) Sum sums[kBlockSums];
    while (item < end) {
      const int64_t first = item % rows;
      const int64_t count = std::min({end - item, rows - first, kBlockSums / lanes});
      const Sum* values = tiles.tile(item / rows);
      if (lanes == 1 && matrix.is_stored() && row_cost(matrix) <= kShortRowEntries) {
        with_isa([&](auto /*isa*/) { pull_short_rows(matrix, values, first, count, sums); });
      } else if (lanes == 1) {
        with_isa([&]<class Tag>(Tag) { pull_vector<Tag>(matrix, values, first, count, sums); });
      } else {
        with_lanes<Sum>(lanes, [&]<class Neuron>(TypeTag<Neuron>) {
          pull_tile<Neuron>(matrix, values, first, count, sums);
        });
      }
      for (int64_t i = 0; is_sparse(x.reading) && i < count * lanes; ++i) {
        if (!std::isnan(sums[i])) continue;
        sums[i] = pull_active(matrix, values + i % lanes, lanes, first + i / lanes);
      }
      y.store(item / rows, lanes, first, count, sums);
      item += count;
    }
  };
  resources.for_ranges(tiles.count * rows, capped_product(tiles.count, matrix.entries() + rows),
                       kTaskEntries, pull_items);
}

}  // namespace ranvier::cpu::detail
