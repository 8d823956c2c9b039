// Push: result[b, col(p)] += w[p] by_row[b, row(p)], by atomic additions.
//
// Under events and a shared weight all terms are equal, so their order does not change the sum.
#pragma once

#include "ranvier/cuda/walks.h"

namespace ranvier::cuda::detail {

/// The sink that adds a row's weights, times its value in one vector, to its targets.
template <class K>
class Scatter {
 public:
  using Sum = typename K::Sum;

  RANVIER_DEVICE Scatter(const Job<K>& job, int32_t row, int64_t vector)
      : job_(job), vector_(vector), is_live_(row != kNoTarget && vector < job.batch()) {
    if (is_live_) value_ = job.by_row().at(vector, row);
  }

  RANVIER_DEVICE void take(const Synapses<Sum>& synapses) const {
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      if (is_live_ && synapses.target[u] != kNoTarget) {
        job_.add(vector_, synapses.target[u], synapses.weight[u] * value_);
      }
    }
  }

  RANVIER_DEVICE void finish() const {}

 private:
  const Job<K>& job_;
  int64_t vector_;
  bool is_live_;
  Sum value_ = 0;
};

/// Values through compressed or fixed rows.
template <class K>
RANVIER_DEVICE void push_values(Job<K>& job) {
  walk_all_rows<K, Scatter<K>>(job);
}

template <class K>
RANVIER_DEVICE void push_stops(const Job<K>& job, const Matrix<K>& matrix,
                               const Stop<typename K::Sum> (&stops)[kUnroll]) {
  typename K::Sum terms[kUnroll];
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    terms[u] = matrix.weight(stops[u].link);
    if (!is_binary(K::variant().by_row.read.reading)) terms[u] *= stops[u].value;
  }
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    const int32_t target = stops[u].link.target;
    if (target != kNoTarget) job.add(stops[u].item.visit, target, terms[u]);
  }
}

/// A sparse reading through compressed or fixed rows. A row is visited once for each vector.
template <class K>
RANVIER_DEVICE void push_events(Job<K>& job) {
  using Sum = typename K::Sum;
  const Matrix<K> matrix(job);
  const Operand<Sum> events = job.by_row();
  const auto is_active = [&](Item item, Sum& value) {
    value = events.at(item.visit, item.row);
    return value != 0;
  };
  walk_active_rows(job, matrix, is_active,
                   [&](const Stop<Sum>(&stops)[kUnroll]) { push_stops(job, matrix, stops); });
}

/// Coordinates come in any order, so they need to know of each row whether it is listed.
template <class K>
RANVIER_DEVICE void mark_listed_rows(Job<K>& job) {
  const Items<K> items(job);
  for (int64_t k = grid_thread(); k < items.rows(); k += grid_threads()) {
    const int32_t row = items.row(k);
    if (row != kNoTarget) job.template array<uint8_t>(job.args.row_marks)[row] = 1;
  }
}

/// Any reading through coordinates. With rows and columns exchanged, this is also their pull.
template <class K>
RANVIER_DEVICE void push_coordinates(Job<K>& job) {
  using Sum = typename K::Sum;
  const Matrix<K> matrix(job);
  const Operand<Sum> operand = job.by_row();
  walk_coordinates(job, matrix, [&](int64_t entry, int32_t row) {
    if (K::variant().listed && job.template array<uint8_t>(job.args.row_marks)[row] == 0) return;
    RANVIER_ROLLED
    for (int64_t vector = vector_of<K>(0); vector < job.batch();
         vector += K::variant().batch_lanes) {
      const Sum value = operand.at(vector, row);
      if (operand.is_silent(value)) continue;
      const Link link = matrix.link(true, row, entry);
      const Sum term = matrix.weight(link) * value;
      if (link.target != kNoTarget) job.add(vector, link.target, term);
    }
  });
}

}  // namespace ranvier::cuda::detail
