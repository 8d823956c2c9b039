// Per-synapse: result[p] = sum over b of by_row[b, row(p)] by_col[b, col(p)].
//
// One thread computes each entry. A batch is read as bits along the batch axis if it holds events,
// and otherwise as batch-last sums, four at a time.
#pragma once

#include "ranvier/cuda/walks.h"

namespace ranvier::cuda::detail {

template <class K>
class Pairing {
 public:
  using Sum = typename K::Sum;

  RANVIER_DEVICE explicit Pairing(const Job<K>& job)
      : job_(job), x_(job.by_row()), y_(job.by_col()), bounds_(job.bounds()) {}

  /// Whether the row can have a term. `value` is for `sum`.
  RANVIER_DEVICE bool is_active(int32_t row, Sum& value) const {
    if (!K::variant().batched) {
      value = x_.at(0, row);
      return !x_.is_silent(value);
    }
    if (!is_sparse(x_.reading)) return true;
    const bool has_bits = is_binary(x_.reading);
    for (int64_t vector = 0; vector < job_.batch(); vector += has_bits ? 32 : 1) {
      if (has_bits ? word(x_, vector, row) != 0 : x_.at(vector, row) != 0) return true;
    }
    return false;
  }

  RANVIER_DEVICE Sum sum(int32_t row, Sum value, int32_t target) const {
    if (target == kNoTarget) return 0;
    if (!K::variant().batched) return term(value, y_.at(0, target));
    return is_binary(x_.reading) || is_binary(y_.reading) ? sum_events(row, target)
                                                          : sum_values(row, target);
  }

  /// Returns the sum that an atomic addition left, for `clip`; and NaN if there was none.
  RANVIER_DEVICE Sum write(Link link, Sum total) const {
    const Variant v = K::variant();
    if (link.target == kNoTarget || (v.accumulate && total == 0)) return not_a_number<Sum>();
    if (v.outlet == Outlet::kAdd) return atomic_add(job_.sums() + link.place, total) + total;
    if (v.accumulate) total += job_.load_result(link.place);
    job_.store_result(link.place, v.clipped ? bounds_.clip(total) : total);
    return not_a_number<Sum>();
  }

  /// A plain store could overwrite the NaN with which another warp reports a fault.
  RANVIER_DEVICE void clip(Link link, Sum written) const {
    if (!K::variant().clipped || is_nan(written)) return;
    const Sum inside = bounds_.clip(written);
    if (inside != written) atomic_replace(job_.sums() + link.place, written, inside);
  }

  RANVIER_DEVICE void take(const Stop<Sum> (&stops)[kUnroll]) const {
    Sum totals[kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      totals[u] = sum(stops[u].item.row, stops[u].value, stops[u].link.target);
    }
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) totals[u] = write(stops[u].link, totals[u]);
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) clip(stops[u].link, totals[u]);
  }

 private:
  RANVIER_DEVICE Sum term(Sum x, Sum y) const {
    return x_.is_silent(x) || y_.is_silent(y) ? 0 : x * y;
  }

  /// A bit for each of the 32 vectors from `first` on that exists and may have a term.
  RANVIER_DEVICE uint32_t word(const Operand<Sum>& operand, int64_t first, int32_t neuron) const {
    const int64_t rest = job_.batch() - first;
    const uint32_t exists = rest < 32 ? (1U << rest) - 1 : ~0U;
    if (!is_binary(operand.reading)) return exists;
    VectorShape packed = operand.shape;
    packed.batch = (packed.batch + 31) >> 5;
    return exists & static_cast<const uint32_t*>(operand.data)[packed.offset(first >> 5, neuron)];
  }

  RANVIER_DEVICE Sum sum_events(int32_t row, int32_t target) const {
    Sum total = 0;
    RANVIER_ROLLED
    for (int64_t first = 0; first < job_.batch(); first += 32) {
      uint32_t both = word(x_, first, row) & word(y_, first, target);
      for (; both != 0; both &= both - 1) {
        const int64_t vector = first + lowest_bit(both);
        if (!is_binary(x_.reading)) {
          total += x_.at(vector, row);
        } else {
          total += is_binary(y_.reading) ? 1 : y_.at(vector, target);
        }
      }
    }
    return total;
  }

  RANVIER_DEVICE Sum sum_values(int32_t row, int32_t target) const {
    const int64_t quads = x_.shape.batch >> 2;
    const auto* xs = static_cast<const Quad<Sum>*>(x_.data) + row * quads;
    const auto* ys = static_cast<const Quad<Sum>*>(y_.data) + target * quads;
    Sum total = 0;
    // That keeps kUnroll loads in flight. Left to itself, the compiler unrolls until it spills.
    RANVIER_UNROLL_TWICE
    for (int64_t quad = 0; quad < quads; ++quad) {
      const Quad<Sum> x = xs[quad];
      const Quad<Sum> y = ys[quad];
      RANVIER_UNROLL
      for (int i = 0; i < 4; ++i) total += term(x.of[i], y.of[i]);
    }
    return total;
  }

  const Job<K>& job_;
  Operand<Sum> x_;
  Operand<Sum> y_;
  Bounds<Sum> bounds_;
};

/// Compressed, fixed or dense rows. Silent rows are not touched.
template <class K>
RANVIER_DEVICE void per_synapse_rows(Job<K>& job) {
  using Sum = typename K::Sum;
  const Matrix<K> matrix(job);
  const Pairing<K> pairing(job);
  const auto is_active = [&](Item item, Sum& value) { return pairing.is_active(item.row, value); };
  walk_active_rows(job, matrix, is_active,
                   [&](const Stop<Sum>(&stops)[kUnroll]) { pairing.take(stops); });
}

template <class K>
RANVIER_DEVICE void per_synapse_coordinates(Job<K>& job) {
  const Matrix<K> matrix(job);
  const Pairing<K> pairing(job);
  walk_coordinates(job, matrix, [&](int64_t entry, int32_t row) {
    typename K::Sum value = 0;
    if (!pairing.is_active(row, value)) return;
    const Link link = matrix.link(true, row, entry);
    pairing.clip(link, pairing.write(link, pairing.sum(row, value, link.target)));
  });
}

}  // namespace ranvier::cuda::detail
