// Events through a dense matrix. Read by columns, this is also the pull.
//
// A block takes one vector, one slab of rows and one strip of columns. It lists the slab's active
// rows, sums them in registers, and adds the totals once.
//
// In a large batch a block takes a tile of vectors instead, which makes this a matrix product: each
// weight is loaded once for the tile. A library's product would not do. It costs as much for rare
// events as for frequent ones, and multiplies silent events by infinite weights. Sums are plain
// float32 or float64 additions, never TF32.
#pragma once

#include "ranvier/cuda/tasks.h"

namespace ranvier::cuda::detail {

template <class Sum>
struct RowEvent {
  int32_t row;
  Sum value;
};

template <class K>
RANVIER_DEVICE void push_slab(const Job<K>& job, const Matrix<K>& matrix, const Items<K>& items,
                              int64_t vector, Span slab, int64_t first_col) {
  using Sum = typename K::Sum;
  using Event = RowEvent<Sum>;
  const int64_t cols = job.args.cols;
  Sum totals[kUnroll] = {};
  for (int64_t first = slab.begin; first < slab.end; first += kBlock) {
    const int64_t k = first + thread_index();
    const int32_t row = k < slab.end ? items.row(k) : kNoTarget;
    const Sum value = row != kNoTarget ? job.by_row().at(vector, row) : 0;
    const Kept<Event> active = keep_if(value != 0, Event{row, value});
    for (int i = 0; i < active.count && first_col < cols; ++i) {
      const Event event = active[i];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const int64_t col = first_col + int64_t{u} * kBlock;
        totals[u] +=
            matrix.weight({0, matrix.dense_place(event.row, col), col < cols}) * event.value;
      }
    }
  }
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    const int64_t col = first_col + int64_t{u} * kBlock;
    if (col < cols && totals[u] != 0) job.add(vector, static_cast<int32_t>(col), totals[u]);
  }
}

/// A row, and a bit for each vector of a tile in which it is active.
struct TileEvent {
  int32_t row;
  uint32_t vectors;
};

template <class K>
class Tile {
 public:
  using Sum = typename K::Sum;
  static constexpr int kVectors = kTileBytes / sizeof(Sum);

  RANVIER_DEVICE Tile(const Job<K>& job, const Matrix<K>& matrix, int64_t first_vector,
                      int64_t first_col)
      : job_(job), matrix_(matrix), first_vector_(first_vector), first_col_(first_col) {}

  RANVIER_DEVICE TileEvent event_of(int32_t row) const {
    const int64_t count =
        row == kNoTarget ? 0 : smaller<int64_t>(kVectors, job_.batch() - first_vector_);
    uint32_t vectors = 0;
    RANVIER_UNROLL_TWICE
    for (int v = 0; v < count; ++v) {
      if (job_.by_row().at(first_vector_ + v, row) != 0) vectors |= 1U << v;
    }
    return {row, vectors};
  }

  /// The next row's weights are on their way while one row is added.
  RANVIER_DEVICE void add_rows(const Kept<TileEvent>& active) {
    if (active.count == 0 || col(0) >= job_.args.cols) return;
    Weights next = weights_of(active[0].row);
    RANVIER_ROLLED
    for (int i = 0; i < active.count; ++i) {
      const Weights weights = next;
      if (i + 1 < active.count) next = weights_of(active[i + 1].row);
      add_row(active[i], weights);
    }
  }

  RANVIER_DEVICE void finish() const {
    RANVIER_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        if (col(u) >= job_.args.cols || totals_[v][u] == 0) continue;
        job_.add(first_vector_ + v, static_cast<int32_t>(col(u)), totals_[v][u]);
      }
    }
  }

 private:
  struct Weights {
    Sum of[kUnroll];
  };

  RANVIER_DEVICE int64_t col(int u) const { return first_col_ + int64_t{u} * kBlock; }

  RANVIER_DEVICE Weights weights_of(int32_t row) const {
    Weights weights;
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      weights.of[u] =
          matrix_.weight({0, matrix_.dense_place(row, col(u)), col(u) < job_.args.cols});
    }
    return weights;
  }

  /// A silent vector is skipped, not multiplied by zero: the weight may be infinite.
  RANVIER_DEVICE void add_row(TileEvent event, const Weights& weights) {
    const Operand<Sum> events = job_.by_row();
    RANVIER_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if ((event.vectors & (1U << v)) == 0) continue;
      const Sum value = is_binary(events.reading) ? 1 : events.at(first_vector_ + v, event.row);
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) totals_[v][u] += weights.of[u] * value;
    }
  }

  const Job<K>& job_;
  const Matrix<K>& matrix_;
  int64_t first_vector_;
  int64_t first_col_;
  Sum totals_[kVectors][kUnroll] = {};
};

/// Calls `visit(first_vector, slab, first_col)` for this block's work, `width` vectors at a time.
template <class K, class Visit>
RANVIER_DEVICE void for_each_slab(const Job<K>& job, int64_t rows, int64_t width,
                                  const Visit& visit) {
  const int64_t strips = ceil_div(job.args.cols, kStrip);
  const int64_t slabs = job.args.parts;
  const int64_t height = ceil_div(rows, slabs);
  const int64_t visits = ceil_div(job.batch(), width);
  // Vectors vary fastest, so that blocks which run together share rows in the cache.
  for (int64_t work = position().block; work < slabs * strips * visits; work += position().blocks) {
    const int64_t piece = work / visits;
    const int64_t top = piece / strips * height;
    visit(work % visits * width, Span{top, smaller(top + height, rows)},
          piece % strips * kStrip + thread_index());
  }
}

template <class K>
RANVIER_DEVICE void push_dense(Job<K>& job) {
  const Matrix<K> matrix(job);
  const Items<K> items(job);
  for_each_slab(job, items.rows(), 1, [&](int64_t vector, Span slab, int64_t first_col) {
    push_slab(job, matrix, items, vector, slab, first_col);
  });
}

template <class K>
RANVIER_DEVICE void push_tiled_dense(Job<K>& job) {
  const Matrix<K> matrix(job);
  const Items<K> items(job);
  const auto push_tile = [&](int64_t first_vector, Span slab, int64_t first_col) {
    Tile<K> tile(job, matrix, first_vector, first_col);
    for (int64_t first = slab.begin; first < slab.end; first += kBlock) {
      const int64_t k = first + thread_index();
      const TileEvent event = tile.event_of(k < slab.end ? items.row(k) : kNoTarget);
      tile.add_rows(keep_if(event.vectors != 0, event));
    }
    tile.finish();
  };
  for_each_slab(job, items.rows(), Tile<K>::kVectors, push_tile);
}

}  // namespace ranvier::cuda::detail
