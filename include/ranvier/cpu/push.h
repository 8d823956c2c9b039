// Push: each active row adds its weights to its targets.
#pragma once

#include <cmath>

#include "ranvier/cpu/active_rows.h"
#include "ranvier/cpu/bands.h"
#include "ranvier/cpu/parts.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

template <class Sum, class Weight>
void scatter(const Run<Sum>& run, const Weight& weight, Footprint& ahead, Sum* sums) {
  const int32_t* targets = run.targets;
  ahead.fetch_along(run.size,
                    [&](int64_t k) { sums[static_cast<uint32_t>(targets[k])] += weight(k); });
}

/// Pushes the rows whose bits are set in some words to a band of columns, for one vector of `x`.
template <class Tag, RowSource Rows, class Sum = typename Rows::Sum>
void push_vector(Tag isa, const Rows& matrix, const Input& x, int64_t vector, const uint64_t* bits,
                 Span words, Span band, Sum* sums) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  const auto footprint = [&](int64_t row) { return matrix.footprint(row); };
  for_each_active_row(matrix, bits, words, footprint, [&](int64_t row, Footprint ahead) {
    const Sum value = is_binary(x.reading) ? Sum{1} : element<Sum>(x, vector, row);
    for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
      Run<Sum> own = run;
      if (band.size() < matrix.cols()) {
        own = {buffer.targets, run.weights == nullptr ? nullptr : buffer.weights, run.shared,
               run.first, keep_band(isa, run, band, buffer)};
        for (int64_t k = own.size; k < run.size; k += 16) ahead.fetch_and_advance();
      }
      if (const Sum* weights = own.weights) {
        scatter(own, [&](int64_t k) { return weights[k] * value; }, ahead, sums);
      } else {
        scatter(own, [step = own.shared * value](int64_t) { return step; }, ahead, sums);
      }
    }
  });
}

template <class Sum>
bool has_finite_weights(const Run<Sum>& run) {
  if (run.weights == nullptr) return std::isfinite(run.shared);
  int others = 0;
  for (int64_t k = 0; k < run.size; ++k) others |= static_cast<int>(!std::isfinite(run.weights[k]));
  return others == 0;
}

/// Pushes a range of rows for one tile. With `are_events`, its zeros add nothing, not even NaN.
template <class Neuron, RowSource Rows, class Sum = typename Rows::Sum>
void push_tile(const Rows& matrix, const Sum* x, bool are_events, Span rows, Sum* sums) {
  constexpr int64_t kLanes = Neuron::kCount;
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    Neuron source;
    source.load(x + row * kLanes);
    if (are_events && source.total() == 0) continue;
    Footprint ahead = matrix.footprint(row);
    ahead.advance(kStreamAheadEntries);
    for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
      if (are_events && !has_finite_weights(run)) [[unlikely]] {
        for (int64_t i = 0; i < run.size * kLanes; ++i) {
          if (x[row * kLanes + i % kLanes] == 0) continue;
          sums[run.targets[i / kLanes] * kLanes + i % kLanes] += run.weight(i / kLanes);
        }
        continue;
      }
      // A copy, or the stores below would make the compiler read the run again and again.
      ahead.fetch_along<4>(run.size, [&, own = run](int64_t k) {
        Sum* place = sums + own.targets[k] * kLanes;
        Neuron target;
        target.load(place);
        target.add(source, own.weight(k));
        target.store(place);
      });
    }
  }
}

/// Events go one vector at a time, since few rows are active in more than one.
template <class Sum>
int push_lanes(const Input& x) {
  return is_sparse(x.reading) ? 1 : lanes_for<Sum>(x.shape.batch);
}

/// Whether frequent events may go in tiles too. In such a batch no vector is cut into parts, so
/// both ways add the same terms in the same order, and the choice changes no result.
inline bool may_tile_events(const Input& x, const Sink& y) {
  return is_binary(x.reading) && !y.accumulate && 2 * x.shape.batch > kMaxParts &&
         x.shape.size + y.output.shape.size <= kMostTiledNeurons;
}

template <class Sum>
bool tiles_pay(const Input& x, int64_t events, const Executor* executor) {
  const int64_t threads = executor == nullptr ? 1 : std::max(1, executor->threads());
  const int64_t tiles = ceil_div<int64_t>(x.shape.batch, lanes_for<Sum>(x.shape.batch));
  const int64_t events_each = events / std::min(threads, x.shape.batch);
  const int64_t tile_rows_each = x.shape.size * ceil_div(tiles, threads);
  return static_cast<double>(events_each) > kEventsPerTileRow * static_cast<double>(tile_rows_each);
}

/// A tile that is half padding gets half the parts, so that their sums take no more memory.
template <class Sum>
int64_t most_tile_parts(const Input& x) {
  if (is_binary(x.reading)) return 1;
  return 2 * x.shape.batch <= lanes_for<Sum>(x.shape.batch) ? kMaxParts / 2 : kMaxParts;
}

/// What one vector of values costs.
inline int64_t full_cost(int64_t entries, int64_t rows, Whole whole) {
  return whole.cols > 0 ? capped_product(rows, whole.row_cost) : entries + rows;
}

/// `entries` and the cost of the whole's rows may be upper bounds.
template <class Sum>
size_t push_scratch_bytes(int64_t entries, const Input& x, const Sink& y, Whole whole = {}) {
  const int64_t work = capped_product(full_cost(entries, x.shape.size, whole), x.shape.batch);
  const auto in_tiles = [&] {
    const int lanes = lanes_for<Sum>(x.shape.batch);
    return PartialSums<Sum>(y, lanes, work, whole.cols, most_tile_parts<Sum>(x)).scratch_bytes() +
           Tiles<Sum>::scratch_bytes(x.shape, lanes);
  };
  if (push_lanes<Sum>(x) > 1) return in_tiles();
  return ActiveMask::scratch_bytes(x.shape) +
         std::max(PartialSums<Sum>(y, 1, work, whole.cols).scratch_bytes(),
                  may_tile_events(x, y) ? in_tiles() : 0);
}

template <RowSource Rows, class Sum = typename Rows::Sum>
void push_tiles(const Rows& matrix, const Input& x, const Sink& y, Resources resources,
                Whole whole) {
  const bool are_events = is_binary(x.reading);
  const Tiles<Sum> tiles = stage<Sum>(x, lanes_for<Sum>(x.shape.batch), resources);
  const int64_t work =
      capped_product(full_cost(matrix.entries(), matrix.rows(), whole), tiles.count);
  PartialSums<Sum> sums(y, tiles.lanes, work, whole.cols, most_tile_parts<Sum>(x));
  sums.run(resources, [&](int64_t tile, int64_t part, Span /*band*/, Sum* out) {
    const Span rows{matrix.rows() * part / sums.parts(), matrix.rows() * (part + 1) / sums.parts()};
    with_lanes<Sum>(tiles.lanes, [&]<class Neuron>(TypeTag<Neuron>) {
      push_tile<Neuron>(matrix, tiles.tile(tile), are_events, rows, out);
    });
  });
}

template <RowSource Rows, class Sum = typename Rows::Sum>
void push(const Rows& matrix, const Input& x, const ActiveList& list, const Sink& y,
          Resources resources, Whole whole = {}) {
  if (push_lanes<Sum>(x) > 1) return push_tiles(matrix, x, y, resources, whole);
  const ActiveMask active = find_active(x, list, resources);
  if (may_tile_events(x, y) && list.count == 0 &&
      tiles_pay<Sum>(x, active.total, resources.executor)) {
    return push_tiles(matrix, x, y, resources, whole);
  }
  const int64_t cost = whole.cols > 0 ? whole.row_cost : row_cost(matrix);
  PartialSums<Sum> sums(y, 1, capped_product(active.total, cost), whole.cols);
  sums.run(
      resources,
      [&](int64_t vector, int64_t part, Span band, Sum* out) {
        if (active.total == 0) return;
        int64_t bounds[kMaxParts + 1];
        active.split(vector, sums.parts(), bounds);
        with_isa([&](auto isa) {
          push_vector(isa, matrix, x, vector, active.of(vector), {bounds[part], bounds[part + 1]},
                      band, out);
        });
      },
      matrix.is_stored());
}

}  // namespace ranvier::cpu::detail
