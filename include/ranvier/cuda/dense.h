// Events through a dense matrix. Read by columns, this is also the pull.
//
// A block takes one vector, one slab of rows and one strip of columns. It lists the slab's active
// rows, sums them in registers, and adds the totals once.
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

template <class K>
RANVIER_DEVICE void push_dense(Job<K>& job) {
  const Matrix<K> matrix(job);
  const Items<K> items(job);
  const int64_t strips = ceil_div(job.args.cols, kStrip);
  const int64_t slabs = job.args.parts;
  const int64_t height = ceil_div(items.rows(), slabs);
  // Vectors vary fastest, so that blocks which run together share rows in the cache.
  for (int64_t work = position().block; work < slabs * strips * job.batch();
       work += position().blocks) {
    const int64_t tile = work / job.batch();
    const int64_t top = tile / strips * height;
    push_slab(job, matrix, items, work % job.batch(), {top, smaller(top + height, items.rows())},
              tile % strips * kStrip + thread_index());
  }
}

}  // namespace ranvier::cuda::detail
