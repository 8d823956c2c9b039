// The per-synapse product of plasticity, and of a gradient by weights: each entry of a spiking row
// gains its target's value. A batch goes vector by vector, so that one vector's values stay in L1.
#include <limits>

#include "cpu/stored.h"
#include "ranvier/cpu/active_rows.h"

namespace ranvier::cpu::detail {
namespace {

/// Adds a multiple of a value, and holds the sum within bounds. NaN stays.
template <class Sum>
struct BoundedAdd {
  Sum factor = 1;
  Sum lower = -std::numeric_limits<Sum>::infinity();
  Sum upper = std::numeric_limits<Sum>::infinity();

  /// Of numbers, or of vectors of them.
  template <class T>
  void operator()(T& weight, T value) const {
    const T sum = weight + factor * value;
    const T raised = sum < lower ? lower : sum;
    weight = upper < raised ? upper : raised;
  }
};

template <class Sum>
void add_in_order(const Run<Sum>& run, const Sum* values, BoundedAdd<Sum> add, Footprint& ahead,
                  Sum* __restrict weights) {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Sum Few __attribute__((vector_size(16)));
  constexpr int64_t kFew = 16 / sizeof(Sum);
  const int32_t* targets = run.targets;
  const int64_t size = run.size;
  const auto at = [&](int64_t k) { return values[static_cast<uint32_t>(targets[k])]; };
  int64_t k = 0;
  for (; k + 16 <= size; k += 16) {
    ahead.fetch_and_advance();
    for (int64_t j = k; j < k + 16; j += kFew) {
      Few few;
      __builtin_memcpy(&few, weights + j, 16);
      if constexpr (kFew == 4) {
        add(few, Few{at(j), at(j + 1), at(j + 2), at(j + 3)});
      } else {
        add(few, Few{at(j), at(j + 1)});
      }
      __builtin_memcpy(weights + j, &few, 16);
    }
  }
  ahead.fetch_along<1>(size - k, [&](int64_t j) { add(weights[k + j], at(k + j)); });
}

template <class Sum>
void add_at_places(const Run<Sum>& run, const Sum* values, BoundedAdd<Sum> add, Footprint& ahead,
                   const EntrySink& result) {
  int64_t room[kRunLength];
  const int64_t* places =
      read_places(result.permutation, run.first, run.size, result.entries, room);
  auto* weights = static_cast<Sum*>(result.data);
  const int32_t* targets = run.targets;
  const int64_t last = run.size - 1;
  ahead.fetch_along(run.size, [&](int64_t k) {
    __builtin_prefetch(weights + places[std::min(k + kScatteredAhead, last)], 1);
    add(weights[places[k]], values[static_cast<uint32_t>(targets[k])]);
  });
}

template <class Sum>
void update_rows(const AnyRows<Sum>& matrix, const Input& x, int64_t vector, const uint64_t* bits,
                 Span words, const Sum* values, BoundedAdd<Sum> add, const EntrySink& result) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  const auto footprint = [&](int64_t row) {
    return result.footprint(matrix.footprint(row), matrix.span(row).begin);
  };
  for_each_active_row(matrix, bits, words, footprint, [&](int64_t row, Footprint ahead) {
    if (!is_binary(x.reading)) add.factor = element<Sum>(x, vector, row);
    for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
      if (result.permutation.present()) {
        add_at_places(run, values, add, ahead, result);
      } else {
        add_in_order(run, values, add, ahead, static_cast<Sum*>(result.data) + run.first);
      }
    }
  });
}

}  // namespace

template <class Sum>
bool update_spiking_rows(const MatrixRef& matrix, const Input& x, const Input& y,
                         const EntrySink& result, const Sum* bounds, Resources resources) {
  const int64_t batch = x.shape.batch;
  const bool may_clear = is_sparse(x.reading) && batch > 1 && result.entries <= kMostClearedEntries;
  if (is_sparse(y.reading) || result.dtype != dtype_of<Sum>() ||
      !(result.accumulate || may_clear)) {
    return false;
  }
  const ActiveMask active = find_active(as_events(x), {}, resources);
  const int64_t tile_rows = x.shape.size * ceil_div<int64_t>(batch, lanes_for<Sum>(batch));
  if (active.total > kSingleRowsPerTileRow * tile_rows) return false;
  // A value of 0 times infinity is NaN, so it cannot be skipped.
  if (!is_sparse(x.reading) &&
      !all_finite(y.data, y.dtype, batch * y.shape.size, resources.executor)) {
    return false;
  }
  const AnyRows<Sum> rows(matrix);
  result.store_nothing({0, result.entries});
  if (active.total == 0) return true;
  const Tiles<Sum> values = stage<Sum>(y, 1, resources);
  const auto add = bounds == nullptr ? BoundedAdd<Sum>{} : BoundedAdd<Sum>{1, bounds[0], bounds[1]};
  const auto update = [&](int64_t begin, int64_t end) {
    for (int64_t vector = 0; vector < batch; ++vector) {
      with_isa([&](auto /*isa*/) {
        update_rows(rows, x, vector, active.of(vector), {begin, end}, values.tile(vector), add,
                    result);
      });
    }
  };
  resources.for_ranges(active.words, capped_product(active.total, row_cost(rows)), kTaskEntries,
                       update);
  return true;
}

template decltype(update_spiking_rows<float>) update_spiking_rows<float>;
template decltype(update_spiking_rows<double>) update_spiking_rows<double>;

}  // namespace ranvier::cpu::detail
