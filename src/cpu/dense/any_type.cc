// Dense products for weights of any floating-point type, which are converted as they are read.
#include "cpu/dense/products.h"

namespace ranvier::cpu::detail {
namespace {

/// The active neurons of one vector, a few at a time, with what each counts as.
template <class Sum, int kSize>
struct ActiveGroup {
  const int64_t* ids;
  const Sum* values;
  int count;

  /// Calls `visit(group)` on full groups, then on the rest.
  template <class Visit>
  static void for_each(const ActiveMask& active, const Input& x, int64_t vector,
                       const Visit& visit) {
    int64_t ids[kSize] = {};
    Sum values[kSize] = {};
    ActiveGroup group{ids, values, 0};
    for_each_bit(active.of(vector), 0, active.words, [&](int64_t neuron) {
      ids[group.count] = neuron;
      values[group.count] = element<Sum>(x, vector, neuron);
      if (++group.count < kSize) return;
      visit(group);
      group.count = 0;
    });
    if (group.count > 0) visit(group);
  }
};

/// Cuts each vector's `size` results into blocks, and stores what `add(vector, first, count, sums)`
/// adds to their zeroed sums.
template <class Sum, class Add>
void for_result_blocks(const Sink& y, int64_t work, int64_t grain, const Resources& resources,
                       const Add& add) {
  constexpr int64_t kBlock = 2048;
  constexpr int64_t kLine = 16;
  const VectorShape& shape = y.output.shape;
  const int64_t lines = ceil_div(shape.size, kLine);
  resources.for_ranges(lines * shape.batch, work, grain, [&](int64_t line, int64_t end) {
    alignas(kCacheLine) Sum sums[kBlock];
    while (line < end) {
      const int64_t first = line % lines * kLine;
      const int64_t count = std::min({kBlock, (end - line) * kLine, shape.size - first});
      std::fill_n(sums, count, Sum{0});
      add(line / lines, first, count, sums);
      y.store(line / lines, 1, first, count, sums);
      line += ceil_div(count, kLine);
    }
  });
}

/// Adds the active rows, four at a time: that keeps four streams of memory in flight.
template <class Sum, class T>
void push_rows(const T* weights, const Input& x, const ActiveList& list, const Sink& y,
               Resources resources) {
  const ActiveMask active = find_active(x, list, resources);
  const int64_t cols = y.output.shape.size;
  const auto add = [&](int64_t vector, int64_t first, int64_t count, Sum* sums) {
    ActiveGroup<Sum, 4>::for_each(active, x, vector, [&](const ActiveGroup<Sum, 4>& rows) {
      with_isa([&](auto /*isa*/) {
        Sum* __restrict out = sums;
        const int64_t length = count;
        const auto term = [&](int i, int64_t j) {
          return rows.values[i] * convert<Sum>(weights[rows.ids[i] * cols + first + j]);
        };
        if (rows.count == 4) {
          for (int64_t j = 0; j < length; ++j) {
            out[j] = out[j] + term(0, j) + term(1, j) + term(2, j) + term(3, j);
          }
          return;
        }
        for (int i = 0; i < rows.count; ++i) {
          for (int64_t j = 0; j < length; ++j) out[j] += term(i, j);
        }
      });
    });
  };
  for_result_blocks<Sum>(y, capped_product(active.total + x.shape.batch, cols), kTaskElements,
                         resources, add);
}

/// Each row picks its active columns.
template <class Sum, class T>
void pull_columns(const T* weights, const Input& x, const ActiveMask& active, const Sink& y,
                  const Resources& resources) {
  const auto add = [&](int64_t vector, int64_t first, int64_t count, Sum* sums) {
    ActiveGroup<Sum, 256>::for_each(active, x, vector, [&](const ActiveGroup<Sum, 256>& cols) {
      for (int64_t i = 0; i < count; ++i) {
        const T* row = weights + (first + i) * x.shape.size;
        Sum total = 0;
        for (int k = 0; k < cols.count; ++k) {
          total += cols.values[k] * convert<Sum>(row[cols.ids[k]]);
        }
        sums[i] += total;
      }
    });
  };
  for_result_blocks<Sum>(y, capped_product(active.total + x.shape.batch, y.output.shape.size),
                         kTaskEntries, resources, add);
}

}  // namespace

template <class Sum>
void push_any_type(const DenseWeights& weights, const Input& x, const ActiveList& list,
                   const Sink& y, const Resources& resources) {
  visit_floating(weights.dtype, [&]<class T>(TypeTag<T>) {
    if constexpr (!kIsSame<T, Sum>)
      push_rows<Sum>(static_cast<const T*>(weights.data), x, list, y, resources);
  });
}

template <class Sum>
void pull_any_type(const DenseWeights& weights, const Input& x, const ActiveMask& active,
                   const Sink& y, const Resources& resources) {
  visit_floating(weights.dtype, [&]<class T>(TypeTag<T>) {
    pull_columns<Sum>(static_cast<const T*>(weights.data), x, active, y, resources);
  });
}

template decltype(push_any_type<float>) push_any_type<float>;
template decltype(push_any_type<double>) push_any_type<double>;
template decltype(pull_any_type<float>) pull_any_type<float>;
template decltype(pull_any_type<double>) pull_any_type<double>;

}  // namespace ranvier::cpu::detail
