// A stored matrix of any format and any index and weight types. Every offset, index, delay and
// place is checked as it is read, and none that fails is used.
#pragma once

#include "ranvier/cuda/job.h"

namespace ranvier::cuda::detail {

inline constexpr int32_t kNoTarget = -1;

/// Where an entry leads, and where its weight or its per-synapse result lies.
struct Link {
  int32_t target;
  int64_t place;
  bool has_place;  ///< Known without the target, so that index and weight load together.
};

/// A thread's next few entries. Those that it lacks have kNoTarget.
template <class Sum>
struct Synapses {
  int32_t target[kUnroll];
  Sum weight[kUnroll];
};

template <class K>
class Matrix {
 public:
  using Sum = typename K::Sum;

  RANVIER_DEVICE explicit Matrix(Job<K>& job) : Matrix(job, grid_thread() == grid_threads() - 1) {}

  /// Some thread must check that the offsets span all entries.
  RANVIER_DEVICE Matrix(Job<K>& job, bool checks_ends) : job_(job), args_(job.args) {
    const Variant v = K::variant();
    if (v.shared_weight && !v.counts()) shared_weight_ = stored_weight(0);
    if (v.delays != DType::kNone) slot_ = current_slot();
    if (v.indptr != DType::kNone && checks_ends) {
      job.require(offset(0) == 0 && offset(args_.rows) == args_.entries);
    }
  }

  /// Empty if the offsets are bad.
  RANVIER_DEVICE Span span(int32_t row) const {
    if (K::variant().indptr == DType::kNone) {
      return {row * args_.fan_out, (row + int64_t{1}) * args_.fan_out};
    }
    const Span span{offset(row), offset(row + int64_t{1})};
    return job_.require(span.lies_within(args_.entries)) ? span : Span{0, 0};
  }

  /// A thread that has no entry passes `is_live = false`, reads nothing and gets kNoTarget.
  RANVIER_DEVICE Link link(bool is_live, int32_t row, int64_t entry) const {
    const Variant v = K::variant();
    if (v.indices == DType::kNone) {
      const int64_t col = entry - row * args_.cols;
      return {is_live ? static_cast<int32_t>(col) : kNoTarget, dense_place(row, col), is_live};
    }
    Link link{load_neuron(is_live, args_.indices, v.indices, entry, args_.slot_cols), entry,
              is_live};
    if (v.delays != DType::kNone) {
      const int64_t delay = is_live ? job_.integer(args_.delays, v.delays, entry) : -1;
      const bool fits = delay >= args_.shortest_delay && delay <= args_.longest_delay;
      job_.require(fits || !is_live);
      if (!fits) link.target = kNoTarget;
      int64_t slot = fits ? slot_ + delay : 0;
      if (slot >= args_.slots) slot -= args_.slots;
      if (link.target != kNoTarget) link.target += static_cast<int32_t>(slot * args_.slot_cols);
    }
    if (v.permutation != DType::kNone) {
      link.place = is_live ? job_.integer(args_.permutation, v.permutation, entry) : -1;
      link.has_place = is_target(link.place, args_.places);
      job_.require(link.has_place || !is_live);
      if (!link.has_place) link.target = kNoTarget;
    }
    return link;
  }

  /// Starts to fetch what a warp's first trip along the row reads.
  RANVIER_DEVICE void prefetch_row(int32_t row) const {
    const Variant v = K::variant();
    const Span whole = span(row);
    const int64_t end = smaller(whole.end, whole.begin + int64_t{kWarp} * kUnroll);
    const auto fetch = [&](const Array& array, DType dtype, int64_t entry) {
      if (dtype != DType::kNone)
        prefetch(job_.template array<char>(array) + entry * size_of(dtype));
    };
    RANVIER_ROLLED
    for (int64_t entry = whole.begin; entry < end; entry += kPrefetchedEntries) {
      fetch(args_.indices, v.indices, entry);
      if (!v.shared_weight && v.permutation == DType::kNone) fetch(args_.weights, v.weights, entry);
    }
  }

  /// The row of a coordinate entry, on the same terms as `link`.
  RANVIER_DEVICE int32_t row_of(bool is_live, int64_t entry) const {
    return load_neuron(is_live, args_.row_indices, K::variant().row_indices, entry, args_.rows);
  }

  RANVIER_DEVICE int64_t dense_place(int64_t row, int64_t col) const {
    return K::variant().transposed ? col * args_.rows + row : row * args_.cols + col;
  }

  RANVIER_DEVICE Sum weight(const Link& link) const {
    if (K::variant().shared_weight) return shared_weight_;
    return link.has_place ? stored_weight(link.place) : 0;
  }

 private:
  RANVIER_DEVICE Sum stored_weight(int64_t place) const {
    return job_.number(args_.weights, K::variant().weights, place);
  }

  RANVIER_DEVICE int64_t offset(int64_t row) const {
    return job_.integer(args_.indptr, K::variant().indptr, row);
  }

  /// An index below `size`, or kNoTarget. Types of up to 32 bits need only a 32-bit comparison.
  RANVIER_DEVICE int32_t load_neuron(bool is_live, const Array& array, DType dtype, int64_t i,
                                     int64_t size) const {
    const int64_t index = is_live ? job_.integer(array, dtype, i) : kNoTarget;
    const bool is_sound = size_of(dtype) > 4
                              ? is_target(index, size)
                              : static_cast<uint32_t>(index) < static_cast<uint32_t>(size);
    job_.require(is_sound || !is_live);
    return is_sound ? static_cast<int32_t>(index) : kNoTarget;
  }

  /// The step modulo the slots, never negative. The slow division is for one outside the ring.
  RANVIER_DEVICE int64_t current_slot() const {
    const DType dtype = K::variant().step;
    const int64_t value = job_.integer(args_.step, dtype, 0);
    if (is_target(value, args_.slots)) return value;
    const bool is_negative = value < 0 && dtype != DType::kUInt64;
    const auto rest = static_cast<int64_t>(static_cast<uint64_t>(is_negative ? ~value : value) %
                                           static_cast<uint64_t>(args_.slots));
    return is_negative ? args_.slots - 1 - rest : rest;
  }

  Job<K>& job_;
  const Arguments& args_;
  Sum shared_weight_ = 1;
  int64_t slot_ = 0;
};

}  // namespace ranvier::cuda::detail
