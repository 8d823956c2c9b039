// From a Product to the CPU kernel that computes it.
#include "ranvier/product.h"
#include "cpu/any_rows.h"
#include "cpu/coordinate.h"
#include "cpu/dense/products.h"
#include "cpu/stored.h"
#include "ranvier/cpu/pull.h"
#include "ranvier/cpu/push.h"

namespace ranvier::cpu {
namespace {

using namespace detail;

/// One group of a product, in the kernels' terms.
struct Group {
  MatrixRef matrix;
  Input by_row;
  Input by_col;
  Sink sink;  // Of push and pull.
  EntrySink entry_sink;

  Group(const Product& product, int64_t index) : matrix(product.matrix) {
    for (ArrayRef* array : {&matrix.indices, &matrix.indptr, &matrix.weights, &matrix.row_indices,
                            &matrix.generator, &matrix.permutation, &matrix.delays, &matrix.step}) {
      array->data = array->of_group(index);
    }
    if (product.primitive == Primitive::kPerSynapse) matrix.weights = {};
    const auto input = [&](const OperandRef& operand, const VectorShape& shape) {
      return Input{operand.array.of_group(index), operand.array.dtype, shape, operand.reading};
    };
    by_row = input(product.by_row, product.row_shape());
    by_col = input(product.by_col, product.col_shape());
    const DType dtype = product.result_dtype;
    void* result =
        static_cast<std::byte*>(product.result) + index * product.result_size() * size_of(dtype);
    const bool is_push = product.primitive == Primitive::kPush;
    sink = {{result, dtype, is_push ? by_col.shape : by_row.shape}, product.accumulate};
    entry_sink = {result, dtype, matrix.entries, product.accumulate, matrix.permutation};
  }
};

template <class Sum>
size_t scratch_for(const Product& product) {
  const Group group(product, 0);
  const MatrixRef& matrix = product.matrix;
  if (matrix.format == Format::kDense) {
    return DenseProducts<Sum>::scratch_bytes(product, group.by_row, group.by_col);
  }
  if (product.primitive == Primitive::kPerSynapse) {
    return Factors<Sum>::scratch_bytes(group.by_row, group.by_col) +
           ActiveMask::scratch_bytes(group.by_row.shape);
  }
  const bool is_push = product.primitive == Primitive::kPush;
  const Input& x = is_push ? group.by_row : group.by_col;
  if (matrix.format == Format::kCoordinate) {
    return coordinate_scratch_bytes<Sum>(matrix.entries, x, group.sink);
  }
  if (!is_push) return pull_scratch_bytes<Sum>(x);
  const bool is_generated = matrix.format == Format::kGenerated;
  const Whole whole{matrix.whole_cols,
                    (is_generated ? matrix.whole_cols : matrix.whole_fan_out) + 1};
  return push_scratch_bytes<Sum>(is_generated ? matrix.rows * matrix.cols : matrix.entries, x,
                                 group.sink, whole);
}

/// Reads everything, but writes only the blocks that need it: after the first step of a
/// simulation that is next to none, and clean lines are not written back to memory.
template <class T>
void clip(T* values, int64_t count, const T* bounds, const Resources& resources) {
  using Wide = std::conditional_t<kIsHalf<T>, float, T>;
  const Wide lower = convert<Wide>(bounds[0]);
  const Wide upper = convert<Wide>(bounds[1]);
  const auto is_outside = [=](Wide value) {
    return 2 - static_cast<int>(value >= lower) - static_cast<int>(value <= upper);
  };
  resources.for_ranges(count, count, kTaskElements, [&](int64_t begin, int64_t end) {
    with_isa([&](auto /*isa*/) {
      for (int64_t first = begin; first < end; first += 256) {
        const int64_t last = std::min(first + 256, end);
        int outside = 0;
        for (int64_t i = first; i < last; ++i) outside |= is_outside(convert<Wide>(values[i]));
        for (int64_t i = first; outside != 0 && i < last; ++i) {
          Wide value = convert<Wide>(values[i]);
          value =
              value < lower || lower != lower ? lower : value;  // NOLINT(misc-redundant-expression)
          value =
              value > upper || upper != upper ? upper : value;  // NOLINT(misc-redundant-expression)
          values[i] = convert<T>(value);
        }
      }
    });
  });
}

template <class Sum>
void run_per_synapse(const Product& product, const Group& group, const void* bounds,
                     const Resources& resources) {
  const auto& [matrix, x, y, unused, result] = group;
  if (matrix.format == Format::kDense) {
    DenseProducts<Sum>::per_synapse(x, y, result, resources);
  } else if (matrix.format == Format::kCoordinate) {
    per_coordinate<Sum>(matrix, x, y, result, resources);
  } else {
    // One vector adds to a weight at most once, so it can clip as it goes.
    const bool clips = product.is_clipped && product.batch == 1 && is_binary(x.reading);
    if (update_spiking_rows<Sum>(matrix, x, y, result,
                                 static_cast<const Sum*>(clips ? bounds : nullptr), resources)) {
      if (clips) return;
    } else {
      per_synapse(AnyRows<Sum>(matrix), x, y, result, resources);
    }
  }
  if (bounds == nullptr) return;
  visit_floating(product.result_dtype, [&]<class T>(TypeTag<T>) {
    clip(static_cast<T*>(group.entry_sink.data), group.matrix.entries,
         static_cast<const T*>(bounds), resources);
  });
}

template <class Sum>
void run_group(const Product& product, int64_t index, const Resources& resources) {
  const Group group(product, index);
  const MatrixRef& matrix = group.matrix;
  if (product.primitive == Primitive::kPerSynapse) {
    const void* bounds = product.bounds.present() ? product.bounds.of_group(index) : nullptr;
    return run_per_synapse<Sum>(product, group, bounds, resources);
  }
  const bool is_push = product.primitive == Primitive::kPush;
  const Input& x = is_push ? group.by_row : group.by_col;
  const void* wanted = product.wanted.present() ? product.wanted.of_group(index) : nullptr;
  ActiveList list;
  if (product.active_rows.present()) {
    list = {static_cast<const int32_t*>(product.active_rows.of_group(index)),
            *static_cast<const int32_t*>(product.active_count.of_group(index))};
  }
  if (matrix.format == Format::kDense) {
    const DenseWeights weights{matrix.weights.data, matrix.weights.dtype,
                               product.has_finite_weights};
    if (is_push) return DenseProducts<Sum>::push(weights, x, list, group.sink, resources);
    DenseProducts<Sum>::pull(weights, x, wanted, group.sink, resources);
  } else if (matrix.format == Format::kCoordinate) {
    propagate<Sum>(matrix, product.primitive, x, list, group.sink, resources);
  } else if (is_push) {
    if (push_by_delay<Sum>(matrix, x, list, group.sink, resources)) return;
    const AnyRows<Sum> rows(matrix);
    push(rows, x, list, group.sink, resources, {matrix.whole_cols, rows.whole_fan_out() + 1});
  } else {
    pull_any_rows<Sum>(matrix, x, wanted, group.sink, resources);
  }
}

}  // namespace

size_t scratch_bytes(const Product& product) {
  check_description(product);
  return product.sum_dtype() == DType::kFloat64 ? scratch_for<double>(product)
                                                : scratch_for<float>(product);
}

void run(const Product& product, std::span<std::byte> scratch, Executor* executor) {
  check_description(product);
  const auto run_one =
      product.sum_dtype() == DType::kFloat64 ? run_group<double> : run_group<float>;
  for (int64_t group = 0; group < product.groups; ++group)
    run_one(product, group, {scratch, executor});
}

}  // namespace ranvier::cpu
