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
template <class Sum, class Tag, bool kIsShared>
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
    if (kIsShared) return sum.add(values, run.shared);
    Group weights;
    weights.load(run.weights + k);
    sum.add(values, weights);
  };
  Group even;
  Group odd;
  int64_t k = 0;
  for (; k + 16 <= run.size; k += 16) {
    ahead.fetch_and_advance();
#pragma GCC unroll 4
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

/// A block of rows, of which perhaps only some are wanted.
struct PulledRows {
  int64_t first;
  int64_t count;
  const int32_t* listed = nullptr;  ///< If set, the `count` wanted rows, counted from `first`.

  /// Calls `visit(row - first, ahead)`, where `ahead` is what to fetch meanwhile.
  template <RowSource Rows, class Visit>
  void for_each(const Rows& matrix, const Visit& visit) const {
    const int64_t distance = prefetch_distance(matrix);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t later = listed == nullptr ? i : listed[std::min(i + distance, count - 1)];
      Footprint ahead = matrix.footprint(first + later);
      ahead.advance(listed == nullptr ? kStreamAheadEntries : 0);
      visit(listed == nullptr ? i : listed[i], ahead);
    }
  }
};

/// The matrix comes by value, so that its fields can stay in registers.
template <class Tag, RowSource Rows, class Sum = typename Rows::Sum>
void pull_vector(const Rows matrix, const Sum* x, PulledRows rows, Sum* sums) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  rows.for_each(matrix, [&](int64_t i, Footprint ahead) {
    Sum total = 0;
    for (auto cursor = matrix.open(rows.first + i); matrix.next(cursor, buffer, run);) {
      total += run.weights == nullptr ? dot<Sum, Tag, true>(run, x, ahead)
                                      : dot<Sum, Tag, false>(run, x, ahead);
    }
    sums[i] = total;
  });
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
void pull_tile(const Rows matrix, const Sum* x, PulledRows rows, Sum* sums) {
  constexpr int64_t kLanes = Neuron::kCount;
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  Sum shared[16];
  rows.for_each(matrix, [&](int64_t i, Footprint ahead) {
    Neuron parts[4];
    for (auto cursor = matrix.open(rows.first + i); matrix.next(cursor, buffer, run);) {
      if (run.weights == nullptr) std::fill_n(shared, 16, run.shared);
      const int32_t* targets = run.targets;
      const Sum* weights = run.weights == nullptr ? shared : run.weights;
      const int64_t step = run.weights == nullptr ? 0 : 16;
      const auto add = [&](Neuron& sum, int64_t k) {
        Neuron source;
        source.load(x + targets[k] * kLanes);
        sum.add(source, weights[k]);
      };
      int64_t left = run.size;
      for (; left >= 16; left -= 16, targets += 16, weights += step) {
        ahead.fetch_and_advance();
#pragma GCC unroll 16
        for (int64_t k = 0; k < 16; ++k) add(parts[k % 4], k);
      }
      ahead.fetch();
      int64_t k = 0;
#pragma GCC unroll 1
      for (; k + 2 <= left; k += 2) {
        add(parts[0], k);
        add(parts[1], k + 1);
      }
      if (k < left) add(parts[2], k);
    }
    parts[0].add(parts[1], Sum{1});
    parts[2].add(parts[3], Sum{1});
    parts[0].add(parts[2], Sum{1});
    parts[0].store(sums + i * kLanes);
  });
}

/// A pull has tiles of a middle width too: the smaller they are, the nearer the cache that they
/// fit.
template <class Sum>
int pull_lanes(int64_t batch) {
  constexpr int kMiddle = kMiddleTileBytes / sizeof(Sum);
  return batch <= kMiddle ? std::min(kMiddle, lanes_for<Sum>(batch)) : lanes_for<Sum>(batch);
}

template <RowSource Rows, class Sum = typename Rows::Sum>
void pull_rows(const Rows& matrix, const Sum* x, int lanes, const PulledRows& rows, Sum* sums) {
  const auto in_tiles = [&]<int kBytes>(std::integral_constant<int, kBytes>) {
    with_isa([&]<class Tag>(Tag) { pull_tile<Lanes<Sum, kBytes, Tag>>(matrix, x, rows, sums); });
  };
  if (lanes == 1) {
    with_isa([&]<class Tag>(Tag) { pull_vector<Tag>(matrix, x, rows, sums); });
  } else if (lanes * sizeof(Sum) == kNarrowTileBytes) {
    in_tiles(std::integral_constant<int, kNarrowTileBytes>{});
  } else if (lanes * sizeof(Sum) == kMiddleTileBytes) {
    in_tiles(std::integral_constant<int, kMiddleTileBytes>{});
  } else {
    in_tiles(std::integral_constant<int, kWideTileBytes>{});
  }
}

/// Narrows a block to the rows that any of some vectors wants. `wanted` is shaped like the result.
inline void list_wanted(const uint8_t* wanted, const VectorShape& shape, Span vectors,
                        PulledRows& rows, int32_t* room) {
  const int64_t count = std::exchange(rows.count, 0);
  const int64_t stride = shape.neuron_stride();
  std::fill_n(room, count, 0);
  for (int64_t vector = vectors.begin; vector < vectors.end; ++vector) {
    const uint8_t* __restrict flags = wanted + shape.offset(vector, rows.first);
    for (int64_t i = 0; i < count; ++i) room[i] |= flags[i * stride];
  }
  for (int32_t i = 0; i < count; ++i) {
    const bool is_wanted = room[i] != 0;
    room[rows.count] = i;
    rows.count += is_wanted ? 1 : 0;
  }
  rows.listed = room;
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
  return Tiles<Sum>::scratch_bytes(x.shape, pull_lanes<Sum>(x.shape.batch));
}

/// `wanted` is null, or as `Product::wanted`.
template <RowSource Rows, class Sum = typename Rows::Sum>
void pull(const Rows& matrix, const Input& x, const Sink& y, Resources resources,
          const uint8_t* wanted = nullptr) {
  constexpr int64_t kBlockSums = 2048;
  const int lanes = pull_lanes<Sum>(x.shape.batch);
  const Tiles<Sum> tiles = stage<Sum>(x, lanes, resources);
  const int64_t rows = matrix.rows();
  // One item is one row of one tile; a block of them stays within a tile.
  const auto pull_items = [&](int64_t item, int64_t end) {
    alignas(kCacheLine) Sum sums[kBlockSums];
    int32_t listed[kBlockSums];
    while (item < end) {
      const int64_t first = item % rows;
      const int64_t count = std::min({end - item, rows - first, kBlockSums / lanes});
      const Sum* values = tiles.tile(item / rows);
      if (lanes == 1 && matrix.is_stored() && row_cost(matrix) <= kShortRowEntries) {
        with_isa([&](auto /*isa*/) { pull_short_rows(matrix, values, first, count, sums); });
      } else {
        PulledRows block{first, count};
        if (wanted != nullptr) {
          const int64_t vector = item / rows * lanes;
          list_wanted(wanted, y.output.shape, {vector, std::min(vector + lanes, x.shape.batch)},
                      block, listed);
          std::fill_n(sums, count * lanes, Sum{0});
        }
        pull_rows(matrix, values, lanes, block, sums);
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
