#include "cpu/any_rows.h"

#include <utility>

#include "ranvier/cpu/isa.h"
#include "ranvier/error.h"

namespace ranvier::cpu::detail {
namespace {

static_assert(kRunBuffer * sizeof(int32_t) <= sizeof(RunBuffer<float>::targets));

template <class Narrow>
const Narrow* read_any(const char* name, const ArrayRef& array, int64_t first, int64_t count,
                       int64_t limit, Narrow* buffer) {
  return visit_integer(array.dtype, [&]<class T>(TypeTag<T>) {
    return read_indices(name, static_cast<const T*>(array.data), first, count, limit, buffer);
  });
}

/// The non-negative remainder.
template <class T>
int64_t wrap(T value, int64_t slots) {
  if (static_cast<uint64_t>(+value) < static_cast<uint64_t>(slots))
    return static_cast<int64_t>(+value);
  if constexpr (std::is_unsigned_v<T>) {
    return static_cast<int64_t>(value % static_cast<uint64_t>(slots));
  } else {
    return (value % slots + slots) % slots;
  }
}

template <class T>
[[noreturn, gnu::cold]] void refuse_delays(const MatrixRef& matrix, int64_t first) {
  const T* delays = static_cast<const T*>(matrix.delays.data);
  while (std::cmp_greater_equal(+delays[first], matrix.shortest_delay) &&
         std::cmp_less_equal(+delays[first], matrix.delay_limit())) {
    ++first;
  }
  throw InvalidArgument(ranvier::detail::concat(
      "delays[", first, "] is ", +delays[first], "; a ring of ", matrix.slots,
      " slots holds delays from ", matrix.shortest_delay, " to ", matrix.delay_limit(),
      " steps. Lengthen the ring, or correct the delay."));
}

/// Finds the targets of `count` entries in the ring, after checking their delays. `neurons` may be
/// `places`.
template <class T>
void place_in_ring(const MatrixRef& matrix, int64_t first, int64_t count, int64_t now,
                   const int32_t* neurons, int32_t* places) {
  using Unsigned = std::conditional_t<(sizeof(T) > 4), uint64_t, uint32_t>;
  const T* delays = static_cast<const T*>(matrix.delays.data) + first;
  const auto shortest = static_cast<Unsigned>(matrix.shortest_delay);
  const auto choices = static_cast<Unsigned>(matrix.delay_limit() + 1 - matrix.shortest_delay);
  const auto slots = static_cast<uint32_t>(matrix.slots);
  const auto block = static_cast<uint32_t>(matrix.cols / matrix.slots);
  const bool is_sound = with_isa([=](auto /*isa*/) {
    Unsigned furthest = 0;  // Delays below the shortest become huge.
    for (int64_t k = 0; k < count; ++k) {
      furthest = std::max<Unsigned>(furthest, static_cast<Unsigned>(+delays[k]) - shortest);
    }
    if (count > 0 && furthest >= choices) return false;
    for (int64_t k = 0; k < count; ++k) {
      const uint32_t slot = static_cast<uint32_t>(now) + static_cast<uint32_t>(+delays[k]);
      places[k] = static_cast<int32_t>(std::min(slot, slot - slots) * block) + neurons[k];
    }
    return true;
  });
  if (!is_sound) refuse_delays<T>(matrix, first);
}

}  // namespace

const int32_t* read_neurons(const char* name, const ArrayRef& array, int64_t first, int64_t count,
                            int64_t limit, int32_t* buffer) {
  return read_any(name, array, first, count, limit, buffer);
}

const int64_t* read_places(const ArrayRef& permutation, int64_t first, int64_t count,
                           int64_t entries, int64_t* buffer) {
  return read_any("perm", permutation, first, count, entries, buffer);
}

template <class Sum>
AnyRows<Sum>::AnyRows(const MatrixRef& matrix)
    : matrix_(matrix), entries_(matrix.entries), offset_bytes_(size_of(matrix.indptr.dtype)) {
  if (matrix.format == Format::kGenerated) {
    const auto* generator = static_cast<const uint32_t*>(matrix.generator.data);
    start_ = GeneratedOrigin::of(generator, matrix.whole_cols > 0);
    generated_ = generated_rows(rows(), start_.end(cols()), generator);
    first_chunk_ = start_.chunk(generated_);
    const auto expected_entries = [&](int64_t columns) {
      return static_cast<int64_t>(static_cast<double>(columns) * generated_.probability *
                                  static_cast<double>(rows()));
    };
    entries_ = expected_entries(cols());
    matrix_.whole_fan_out = expected_entries(matrix.whole_cols) / std::max<int64_t>(rows(), 1);
  } else if (rows() > 0 && matrix.format != Format::kCoordinate) {
    fan_out_ = matrix.entries / rows();
    check_ends(rows(), span(0), span(rows() - 1), matrix.entries);
  }
  if (matrix.indices.dtype == DType::kInt32 && !matrix.delays.present()) {
    plain_indices_ = static_cast<const int32_t*>(matrix.indices.data);
  }
  // Any address will do for a generated matrix, but a valid one is the cheapest to prefetch.
  origin_.indices = address_of(matrix.indices.present() ? matrix.indices.data : this, 0, 0);
  origin_.index_bytes = size_of(matrix.indices.dtype);
  if (!matrix.weights.present()) return;
  if (matrix.weight_kind != WeightKind::kPerSynapse) {
    visit_floating(matrix.weights.dtype, [&]<class T>(TypeTag<T>) {
      const T* values = static_cast<const T*>(matrix.weights.data);
      coefficients_[0] = convert<Sum>(values[0]);
      if (matrix.weight_kind != WeightKind::kShared) coefficients_[1] = convert<Sum>(values[1]);
    });
    return;
  }
  const ArrayRef& streamed = matrix.permutation.present() ? matrix.permutation : matrix.weights;
  origin_.weights = address_of(streamed.data, 0, 0);
  origin_.weight_bytes = size_of(streamed.dtype);
  if (streamed.dtype == dtype_of<Sum>()) plain_weights_ = static_cast<const Sum*>(streamed.data);
}

template <class Sum>
int64_t AnyRows<Sum>::convert_offset(int64_t row) const {
  return integer_at(matrix_.indptr, row);
}

template <class Sum>
const int32_t* AnyRows<Sum>::convert_targets(int64_t first, int64_t count, int32_t* buffer) const {
  const char* name = matrix_.format == Format::kCoordinate ? "col" : "indices";
  if (!matrix_.delays.present())
    return read_neurons(name, matrix_.indices, first, count, cols(), buffer);
  const int64_t slots = matrix_.slots;
  const int64_t block = cols() / slots;
  const int32_t* neurons = read_neurons(name, matrix_.indices, first, count, block, buffer);
  const int64_t now = visit_integer(matrix_.step.dtype, [&]<class T>(TypeTag<T>) {
    return wrap(*static_cast<const T*>(matrix_.step.data), slots);
  });
  visit_integer(matrix_.delays.dtype, [&]<class T>(TypeTag<T>) {
    place_in_ring<T>(matrix_, first, count, now, neurons, buffer);
  });
  return buffer;
}

template <class Sum>
const Sum* AnyRows<Sum>::convert_weights(int64_t first, int64_t count, Sum* buffer) const {
  Run<Sum> run{.first = first, .size = count};
  visit_floating(matrix_.weights.dtype, [&]<class T>(TypeTag<T>) {
    const T* values = static_cast<const T*>(matrix_.weights.data);
    if (!matrix_.permutation.present()) {
      return with_isa([&](auto /*isa*/) { read_weights(SynapseWeights<T>{values}, run, buffer); });
    }
    int64_t room[kRunLength];
    const int64_t* places =
        read_places(matrix_.permutation, first, count, matrix_.place_count(), room);
    run.first = 0;
    read_weights(PermutedWeights<T, int64_t>{values, places}, run, buffer);
  });
  return run.weights;
}

template <class Sum>
bool AnyRows<Sum>::draw(GeneratedCursor& cursor, RunBuffer<Sum>& buffer, Run<Sum>& run) const {
  if (cursor.done) return false;
  alignas(kCacheLine) float drawn[kRunBuffer];
  int count = draw_run(generated_, matrix_.weight_kind, cursor, buffer.targets, drawn);
  const float* draws = drawn;
  if (const auto first = static_cast<int32_t>(start_.col); first > 0) {
    int32_t* const targets = buffer.targets;
    const int32_t* own = std::lower_bound(targets, targets + count, first);
    draws += own - targets;
    count -= static_cast<int>(own - targets);
    for (int k = 0; k < count; ++k) targets[k] = own[k] - first;
  }
  run = {.targets = buffer.targets, .shared = coefficients_[0], .size = count};
  if (matrix_.weight_kind == WeightKind::kShared) return true;
  with_isa([&, a = coefficients_[0], b = coefficients_[1]](auto /*isa*/) {
    Sum* __restrict weights = buffer.weights;
    for (int k = 0; k < count; ++k) weights[k] = a + b * draws[k];
  });
  run.weights = buffer.weights;
  return true;
}

template class AnyRows<float>;
template class AnyRows<double>;

}  // namespace ranvier::cpu::detail
