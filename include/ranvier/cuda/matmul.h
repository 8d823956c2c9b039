// Values through a dense matrix: a plain matrix product, in which zero times infinity is NaN.
//
// The planner casts each of the three primitives as a push. A lane sums a patch of the result in
// its registers, and a warp's lanes lie along whichever axis of the matrix is contiguous. Warps
// need no barrier. If patches are too few, the rows are cut into slabs, whose sums the last kernel
// adds in their order. So a result is the same in every run and on every device.
#pragma once

#include "ranvier/cuda/matrix.h"

namespace ranvier::cuda::detail {

/// The sums of kUnroll vectors and kUnroll columns.
template <class K>
class Patch {
 public:
  using Sum = typename K::Sum;

  int32_t cols[kUnroll] = {};  ///< Each may be kNoTarget.
  Sum totals[kUnroll][kUnroll] = {};

  RANVIER_DEVICE Patch(const Job<K>& job, const Matrix<K>& matrix, int64_t visit, int64_t slab)
      : job_(job), matrix_(matrix), first_vector_(visit * kUnroll), slab_(slab) {}

  RANVIER_DEVICE bool has_vector(int v) const { return v == 0 || first_vector_ + v < job_.batch(); }

  RANVIER_DEVICE int64_t place(int v, int32_t col) const {
    return job_.sum_shape().offset(first_vector_ + v, col);
  }

  /// Adds every `stride`-th row of the slab, from `first` on.
  RANVIER_DEVICE void add_rows(int first, int stride) {
    const int64_t height = ceil_div(job_.args.rows, job_.args.parts);
    const auto end = static_cast<uint32_t>(smaller((slab_ + 1) * height, job_.args.rows));
    RANVIER_ROLLED
    for (auto top = static_cast<uint32_t>(slab_ * height + first); top < end;
         top += stride * kDepth) {
      Sum weights[kDepth][kUnroll];
      Sum values[kDepth][kUnroll];
      RANVIER_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const uint32_t row = top + k * stride;
        load_row(row, row < end, weights[k], values[k]);
      }
      RANVIER_UNROLL
      for (int k = 0; k < kDepth; ++k) add_row(weights[k], values[k]);
    }
  }

  /// No other thread has this column, vector and slab.
  RANVIER_DEVICE void write(int v, int32_t col, Sum total) const {
    if (col == kNoTarget || !has_vector(v)) return;
    const Variant variant = K::variant();
    const int64_t at = place(v, col);
    if (variant.outlet == Outlet::kSlabs) {
      job_.sums()[slab_ * job_.args.result_size + at] = total;
    } else if (!variant.accumulate) {
      job_.store_result(at, total);
    } else if (total != 0 && variant.outlet == Outlet::kAdd) {
      atomic_add(job_.sums() + at, total);  // The thread need not wait for it, as for a load.
    } else if (total != 0) {
      job_.store_result(at, job_.load_result(at) + total);
    }
  }

 private:
  static constexpr int kDepth = kPatchDepthBytes / sizeof(Sum);

  RANVIER_DEVICE void load_row(uint32_t row, bool exists, Sum (&weights)[kUnroll],
                               Sum (&values)[kUnroll]) const {
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      weights[u] =
          matrix_.weight({0, matrix_.dense_place(row, cols[u]), exists && cols[u] != kNoTarget});
      values[u] = exists && has_vector(u)
                      ? job_.by_row().at(first_vector_ + u, static_cast<int32_t>(row))
                      : 0;
    }
  }

  RANVIER_DEVICE void add_row(const Sum (&weights)[kUnroll], const Sum (&values)[kUnroll]) {
    RANVIER_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        totals[v][u] = multiply_add(weights[u], values[v], totals[v][u]);
      }
    }
  }

  const Job<K>& job_;
  const Matrix<K>& matrix_;
  int64_t first_vector_;
  int64_t slab_;
};

/// Calls `visit(empty patch, first_col)` for this warp's work, `width` columns at a time.
template <class K, class Visit>
RANVIER_DEVICE void for_each_patch(Job<K>& job, int64_t width, const Visit& visit) {
  const Matrix<K> matrix(job);
  const int64_t visits = ceil_div<int64_t>(job.batch(), kUnroll);
  const int64_t slabs = job.args.parts;
  // Vectors vary fastest, so that warps which run together share weights in the cache.
  RANVIER_ROLLED
  for (int64_t work = grid_thread() / kWarp; work / visits / slabs * width < job.args.cols;
       work += grid_threads() / kWarp) {
    visit(Patch<K>(job, matrix, work % visits, work / visits % slabs),
          work / visits / slabs * width);
  }
}

/// For a matrix whose rows are contiguous. Each lane has columns of its own.
template <class K>
RANVIER_DEVICE void push_values_dense(Job<K>& job) {
  for_each_patch(job, int64_t{kWarp} * kUnroll, [&](Patch<K> patch, int64_t first_col) {
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t col = first_col + int64_t{u} * kWarp + lane_index();
      patch.cols[u] = col < job.args.cols ? static_cast<int32_t>(col) : kNoTarget;
    }
    patch.add_rows(0, 1);
    RANVIER_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) patch.write(v, patch.cols[u], patch.totals[v][u]);
    }
  });
}

/// The warp's lanes share the rows of the first kUnroll columns that have a bit in `waiting`.
/// Returns the bits of the others.
template <class K>
RANVIER_DEVICE uint32_t sum_columns(Patch<K> patch, int64_t first_col, uint32_t waiting) {
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    patch.cols[u] =
        waiting != 0 ? static_cast<int32_t>(first_col + lowest_bit(waiting)) : kNoTarget;
    waiting &= waiting - 1;
  }
  patch.add_rows(lane_index(), kWarp);
  int32_t own_col = kNoTarget;
  typename K::Sum own_total = 0;
  RANVIER_UNROLL
  for (int v = 0; v < kUnroll; ++v) {
    if (!patch.has_vector(v)) break;
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const auto total = team_sum(patch.totals[v][u], kWarp, 1);
      if (lane_index() != v * kUnroll + u) continue;
      own_col = patch.cols[u];
      own_total = total;
    }
  }
  patch.write(lane_index() / kUnroll, own_col, own_total);
  return waiting;
}

/// For a transposed matrix, as that of a pull is. A warp looks at a run of columns, and reads only
/// those that one of its vectors wants.
template <class K>
RANVIER_DEVICE void pull_values_dense(Job<K>& job) {
  // Long runs fill the patches best, if they leave no warp idle.
  const int64_t all = job.args.cols * job.args.parts * ceil_div<int64_t>(job.batch(), kUnroll);
  int run = kWarp;
  while (run > kUnroll && all * kWarp < run * grid_threads()) run /= 2;
  for_each_patch(job, run, [&](const Patch<K>& empty, int64_t first_col) {
    const int64_t next = first_col + lane_index();
    const int32_t col =
        lane_index() < run && next < job.args.cols ? static_cast<int32_t>(next) : kNoTarget;
    bool is_wanted = false;
    RANVIER_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      is_wanted |= col != kNoTarget && empty.has_vector(v) && job.wants(empty.place(v, col));
    }
    RANVIER_UNROLL
    for (int v = 0; v < kUnroll; ++v) {
      if (K::variant().skips && !is_wanted) empty.write(v, col, 0);
    }
    RANVIER_ROLLED
    for (uint32_t waiting = ballot(is_wanted); waiting != 0;) {
      waiting = sum_columns(empty, first_col, waiting);
    }
  });
}

}  // namespace ranvier::cuda::detail
