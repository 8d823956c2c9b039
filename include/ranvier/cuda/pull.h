// Pull: result[b, row(p)] += w[p] by_col[b, col(p)].
//
// A team sums a row in a fixed order and adds the total once, so a row that is not cut into pieces
// has the same result in every run.
#pragma once

#include "ranvier/cuda/walks.h"

namespace ranvier::cuda::detail {

/// The sink that sums a row's weights times one vector's values at its targets.
template <class K>
class Gather {
 public:
  using Sum = typename K::Sum;

  RANVIER_DEVICE Gather(const Job<K>& job, int32_t row, int64_t vector)
      : job_(job), operand_(job.by_col()), row_(row), vector_(vector) {}

  RANVIER_DEVICE void take(const Synapses<Sum>& synapses) {
    Sum values[kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) values[u] = value_at(synapses.target[u]);
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      if (synapses.target[u] != kNoTarget && !operand_.is_silent(values[u])) {
        sum_ += synapses.weight[u] * values[u];
      }
    }
  }

  RANVIER_DEVICE void finish() const {
    const int team = K::variant().team_lanes;
    const int set = K::variant().batch_lanes;
    const Sum total = team_sum(sum_, team, set);
    // A lane without a row or a vector has summed nothing.
    if ((lane_index() & (team - 1)) < set && vector_ < job_.batch() && total != 0) {
      job_.add(vector_, row_, total);
    }
  }

 private:
  RANVIER_DEVICE Sum value_at(int32_t target) const {
    return target != kNoTarget && vector_ < job_.batch() ? operand_.at(vector_, target) : 0;
  }

  const Job<K>& job_;
  Operand<Sum> operand_;
  int32_t row_;
  int64_t vector_;
  Sum sum_ = 0;
};

/// Any reading through compressed or fixed rows.
template <class K>
RANVIER_DEVICE void pull_rows(Job<K>& job) {
  walk_all_rows<K, Gather<K>>(job);
}

}  // namespace ranvier::cuda::detail
