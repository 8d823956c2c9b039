// One group's product as a thread sees it: its arrays, operands and outlet, and its faults.
#pragma once

#include "ranvier/cuda/arguments.h"
#include "ranvier/cuda/collectives.h"

namespace ranvier::cuda::detail {

template <class Sum>
RANVIER_DEVICE Sum not_a_number() {
  return static_cast<Sum>(bit_cast<float>(0x7fc00000U));
}

template <class Sum>
RANVIER_DEVICE bool is_nan(Sum value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// A weight that is NaN stays so, and a bound that is NaN makes all so.
template <class Sum>
struct Bounds {
  Sum lower, upper;

  RANVIER_DEVICE Sum clip(Sum value) const {
    if (value < lower || is_nan(lower)) value = lower;
    return value > upper || is_nan(upper) ? upper : value;
  }
};

/// What element i of an unpacked operand counts as.
template <class Sum>
RANVIER_DEVICE Sum load_element(const void* data, DType dtype, Reading reading, int64_t i) {
  return visit_dtype(dtype, [&]<class T>(TypeTag<T>) {
    return count_as<Sum>(static_cast<const T*>(data)[i],
                         dtype == DType::kBool ? Reading::kEvents : reading);
  });
}

template <class Sum>
struct Operand : Input {
  RANVIER_DEVICE Sum at(int64_t vector, int32_t neuron) const {
    const auto place = static_cast<uint32_t>(neuron);  // Spares the compiler a signed division.
    if (is_packed(reading)) return static_cast<Sum>(bit(vector, place));
    return load_element<Sum>(data, dtype, reading, shape.offset(vector, place));
  }

  /// Whether a value that `at` gave adds nothing, even under an infinite weight.
  RANVIER_DEVICE bool is_silent(Sum value) const { return is_sparse(reading) && value == 0; }
};

/// Four adjacent vectors of a staged operand, which move in one access.
template <class Sum>
struct alignas(16) Quad {
  Sum of[4];
};

template <class K>
class Job {
 public:
  using Sum = typename K::Sum;

  const Arguments& args;

  RANVIER_DEVICE Job(const Arguments& arguments, int64_t group) : args(arguments), group_(group) {}

  template <class T = void>
  RANVIER_DEVICE T* array(const Array& all) const {
    void* own = static_cast<char*>(all.data) + group_ * all.group_bytes;
    return static_cast<T*>(own);
  }

  /// Element i of a floating-point array.
  RANVIER_DEVICE Sum number(const Array& all, DType dtype, int64_t i) const {
    return visit_floating(
        dtype, [&]<class T>(TypeTag<T>) { return convert<Sum>(load(array<const T>(all) + i)); });
  }

  /// Element i of an integer array. A uint64 beyond the range of int64 comes out negative.
  RANVIER_DEVICE int64_t integer(const Array& all, DType dtype, int64_t i) const {
    return visit_integer(dtype, [&]<class T>(TypeTag<T>) {
      return static_cast<int64_t>(load(array<const T>(all) + i));
    });
  }

  RANVIER_DEVICE int64_t batch() const { return K::variant().batched ? args.batch : 1; }

  RANVIER_DEVICE Operand<Sum> operand(const Array& all, OperandKind kind, int64_t size,
                                      int64_t vectors) const {
    const VectorShape shape{size, K::variant().batched ? vectors : 1, kind.batch_axis};
    return {{array(all), kind.dtype, shape, kind.reading}};
  }
  RANVIER_DEVICE Operand<Sum> by_row() const {
    return operand(args.by_row.read, K::variant().by_row.read, args.rows, args.by_row.read_batch);
  }
  RANVIER_DEVICE Operand<Sum> by_col() const {
    return operand(args.by_col.read, K::variant().by_col.read, args.cols, args.by_col.read_batch);
  }

  /// What the atomic outlets add to.
  RANVIER_DEVICE Sum* sums() const {
    return array<Sum>(K::variant().stages_sums() ? args.sums : args.result);
  }
  RANVIER_DEVICE VectorShape sum_shape() const {
    return {args.neurons, batch(), K::variant().sum_axis};
  }
  RANVIER_DEVICE void add(int64_t vector, int32_t neuron, Sum term) const {
    const int64_t place = sum_shape().offset(vector, neuron);
    if (K::variant().outlet == Outlet::kTally) {
      atomic_add(array<uint32_t>(args.result) + place, 1U);
    } else {
      atomic_add(sums() + place, term);
    }
  }

  /// If not, element i of the result may be left as 0.
  RANVIER_DEVICE bool wants(int64_t i) const {
    return !K::variant().skips || array<const uint8_t>(args.wanted)[i] != 0;
  }

  RANVIER_DEVICE Bounds<Sum> bounds() const {
    if (!K::variant().bounded) return {};
    return {number(args.bounds, K::variant().result, 0),
            number(args.bounds, K::variant().result, 1)};
  }

  RANVIER_DEVICE Sum load_result(int64_t i) const {
    return load_element<Sum>(array(args.result), K::variant().result, Reading::kValues, i);
  }
  RANVIER_DEVICE void store_result(int64_t i, Sum value) const {
    visit_floating(K::variant().result,
                   [&]<class T>(TypeTag<T>) { array<T>(args.result)[i] = convert<T>(value); });
  }

  /// Returns `is_sound`. If it is false, the group's whole result will be NaN.
  RANVIER_DEVICE bool require(bool is_sound) {
    if (!is_sound) fault_ = 1;
    return is_sound;
  }

  /// Records the warp's faults. A result that takes atomic additions may see no later kernel, so
  /// the first warp to report adds NaN to all of it; no other addition can undo that.
  RANVIER_DEVICE void report_faults() const {
    if (ballot(fault_ != 0) == 0) return;
    auto* last = &array<Counters>(args.counters)->fault;
    if (ballot(lane_index() == 0 && atomic_exchange(last, args.stamp) != args.stamp) == 0) return;
    const Outlet outlet = K::variant().outlet;
    if (outlet != Outlet::kAdd && outlet != Outlet::kTally) return;
    RANVIER_ROLLED
    for (int64_t i = lane_index(); i < args.result_size; i += kWarp) {
      if (outlet == Outlet::kAdd) {
        atomic_add(sums() + i, not_a_number<Sum>());
      } else {
        atomic_add(array<uint32_t>(args.result) + i, kFaultyTally);
      }
    }
  }

 private:
  template <class T>
  RANVIER_DEVICE static T load(const T* address) {
    return K::variant().fused ? *address : load_once(address);
  }

  int64_t group_;
  uint32_t fault_ = 0;  // A bool would be masked to a byte at each use.
};

/// Calls `body(job)` for each group that falls to this block.
template <class K, class Body>
RANVIER_DEVICE void for_each_group(const Arguments& args, const Body& body) {
  const bool grouped = K::variant().grouped;
  for (int64_t group = grouped ? position().layer : 0; group < args.groups;
       group += position().layers) {
    Job<K> job(args, grouped ? group : 0);
    body(job);
    job.report_faults();
    if (!grouped) return;
  }
}

}  // namespace ranvier::cuda::detail
