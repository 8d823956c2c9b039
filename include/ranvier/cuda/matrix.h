// A stored matrix of any format and any index and weight types. Every offset, index and place is
// checked as it is read, and none that fails is used.
#pragma once

#include "ranvier/cuda/job.h"

namespace ranvier::cuda::detail {

inline constexpr int32_t kNoTarget = -1;

/// Where an entry leads, and where its weight or its per-synapse result lies.
struct Link {
  int32_t target;
  int64_t place;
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

  RANVIER_DEVICE explicit Matrix(Job<K>& job) : job_(job), args_(job.args) {
    const Variant v = K::variant();
    if (v.shared_weight && v.outlet != Outlet::kCount) shared_weight_ = stored_weight(0);
    if (v.delays != DType::kNone) slot_ = load_slot(args_.step, v.step, 0);
    if (v.indptr != DType::kNone && grid_thread() == grid_threads() - 1) {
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

  /// A thread that has no entry passes `is_live = false` and gets kNoTarget. It reads entry 0 all
  /// the same, so that no branch separates the unrolled loads; there must be such an entry. The
  /// place can always be read.
  RANVIER_DEVICE Link link(bool is_live, int32_t row, int64_t entry) const {
    const Variant v = K::variant();
    if (!is_live) entry = 0;
    if (v.indices == DType::kNone) {
      const int64_t col = is_live ? entry - row * args_.cols : kNoTarget;
      return {static_cast<int32_t>(col), is_live ? dense_place(row, col) : 0};
    }
    const int64_t index = load_integer(job_.array(args_.indices), v.indices, entry);
    bool is_sound = is_target(index, args_.slot_cols);
    auto target = static_cast<uint32_t>(index);
    if (v.delays != DType::kNone) {
      int64_t slot = slot_ + load_slot(args_.delays, v.delays, entry);
      if (slot >= args_.slots) slot -= args_.slots;
      target += static_cast<uint32_t>(slot) * static_cast<uint32_t>(args_.slot_cols);
    }
    int64_t place = entry;
    if (v.permutation != DType::kNone) {
      place = load_integer(job_.array(args_.permutation), v.permutation, entry);
      is_sound &= is_target(place, args_.entries);
      if (!is_sound) place = 0;
    }
    job_.require(is_sound || !is_live);
    return {is_live && is_sound ? static_cast<int32_t>(target) : kNoTarget, place};
  }

  /// The row of a coordinate entry, on the same terms as `link`.
  RANVIER_DEVICE int32_t row_of(bool is_live, int64_t entry) const {
    const int64_t row =
        load_integer(job_.array(args_.row_indices), K::variant().row_indices, is_live ? entry : 0);
    const bool is_sound = is_target(row, args_.rows);
    job_.require(is_sound || !is_live);
    return is_live && is_sound ? static_cast<int32_t>(row) : kNoTarget;
  }

  RANVIER_DEVICE int64_t dense_place(int64_t row, int64_t col) const {
    return K::variant().transposed ? col * args_.rows + row : row * args_.cols + col;
  }

  RANVIER_DEVICE Sum weight(int64_t place) const {
    return K::variant().shared_weight ? shared_weight_ : stored_weight(place);
  }

 private:
  RANVIER_DEVICE Sum stored_weight(int64_t place) const {
    return load_number<Sum>(job_.array(args_.weights), K::variant().weights, place);
  }

  RANVIER_DEVICE int64_t offset(int64_t row) const {
    return load_integer(job_.array(args_.indptr), K::variant().indptr, row);
  }

  /// An element modulo the slots, never negative. The slow division is for those outside the ring.
  RANVIER_DEVICE int64_t load_slot(const Array& array, DType dtype, int64_t i) const {
    const int64_t value = load_integer(job_.array(array), dtype, i);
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
