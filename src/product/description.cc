#include "ranvier/error.h"
#include "ranvier/product.h"

namespace ranvier {
namespace {

using detail::concat;

void check_count(const char* name, int64_t value, int64_t limit) {
  if (value < 0 || value > limit) {
    throw InvalidArgument(concat("product: ", name, " is ", value, "; expected 0 to ", limit, "."));
  }
}

void require(bool holds, const char* rule) {
  if (!holds) throw InvalidArgument(concat("product: ", rule));
}

void check_dtype(const char* name, DType dtype, bool is_right, const char* expected) {
  if (is_right) return;
  throw InvalidArgument(
      concat("product: the type of ", name, " is ", name_of(dtype), "; expected ", expected, "."));
}

void check_integers(const char* name, const ArrayRef& array) {
  check_dtype(name, array.dtype, is_integer(array.dtype), "an integer");
}

void check_exactly(const char* name, const ArrayRef& array, DType dtype) {
  check_dtype(name, array.dtype, array.dtype == dtype, name_of(dtype));
}

void check_operand(const char* name, const OperandRef& operand) {
  const DType dtype = operand.array.dtype;
  if (is_packed(operand.reading)) return check_exactly(name, operand.array, DType::kUInt32);
  const bool is_right = is_sparse(operand.reading) ? is_real(dtype) : is_floating(dtype);
  check_dtype(name, dtype, is_right, "floating-point values, or events");
}

void check_sizes(const Product& product) {
  // Far beyond any memory, and low enough that no byte count overflows.
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  const MatrixRef& matrix = product.matrix;
  check_count("rows", matrix.rows, kMaxNeurons);
  check_count("cols", matrix.cols, kMaxNeurons);
  check_count("entries", matrix.entries, matrix.rows == 0 ? 0 : kMaxElements);
  check_count("places", matrix.places, kMaxElements);
  check_count("whole_cols", matrix.whole_cols, kMaxElements);
  check_count("whole_fan_out", matrix.whole_fan_out, kMaxElements / (matrix.rows + 1));
  const int64_t neurons = matrix.rows + matrix.cols + 1;
  check_count("batch", product.batch, kMaxElements / neurons);
  check_count("groups", product.groups,
              kMaxElements / (neurons * product.batch + matrix.entries + 1) + 1);
}

void check_structure(const MatrixRef& matrix) {
  const Format format = matrix.format;
  if (format <= Format::kCoordinate) check_integers("indices", matrix.indices);
  if (format == Format::kCompressed) check_integers("indptr", matrix.indptr);
  if (format == Format::kCoordinate) check_integers("row_indices", matrix.row_indices);
  if (format == Format::kGenerated) check_exactly("generator", matrix.generator, DType::kUInt32);
  if (format == Format::kFixed && matrix.rows > 0 && matrix.entries % matrix.rows != 0) {
    throw InvalidArgument(concat("product: ", matrix.entries, " entries do not fill ", matrix.rows,
                                 " rows evenly; use compressed rows."));
  }
  require(format != Format::kDense || matrix.entries == matrix.rows * matrix.cols,
          "a dense matrix has rows x cols entries.");
  if (matrix.permutation.present()) {
    require(format <= Format::kFixed, "a permutation needs compressed or fixed rows.");
    check_integers("permutation", matrix.permutation);
  }
  if (matrix.delays.present()) {
    require(format <= Format::kFixed, "delays need compressed or fixed rows.");
    require(matrix.slots > 0 && matrix.cols % matrix.slots == 0, "slots must divide cols.");
    require(matrix.shortest_delay >= 0 && matrix.shortest_delay <= matrix.delay_limit() + 1 &&
                matrix.delay_limit() <= matrix.slots,
            "shortest_delay and longest_delay must lie from 0 to slots.");
    check_integers("delays", matrix.delays);
    check_integers("step", matrix.step);
  }
}

void check_weights(const MatrixRef& matrix) {
  check_dtype("weights", matrix.weights.dtype, is_floating(matrix.weights.dtype), "a float");
  const WeightKind kind = matrix.weight_kind;
  if (matrix.format == Format::kGenerated) {
    require(kind != WeightKind::kPerSynapse, "a generated matrix stores no weights.");
  } else {
    require(kind <= WeightKind::kPerSynapse, "only a generated matrix draws its weights.");
    require(matrix.format != Format::kDense || kind == WeightKind::kPerSynapse,
            "a dense matrix has a weight per entry.");
  }
}

void check_options(const Product& product) {
  const MatrixRef& matrix = product.matrix;
  const Primitive primitive = product.primitive;
  const bool sparse_rows = primitive != Primitive::kPull && is_sparse(product.by_row.reading);
  const bool sparse_cols = primitive != Primitive::kPush && is_sparse(product.by_col.reading);
  if (product.wanted.present()) {
    require(
        primitive != Primitive::kPerSynapse && !sparse_rows && !sparse_cols && !product.accumulate,
        "wanted is for a push or pull of values that does not accumulate.");
    check_exactly("wanted", product.wanted, DType::kBool);
  }
  require(primitive != Primitive::kPull || !product.accumulate, "pull does not accumulate.");
  if (primitive == Primitive::kPerSynapse) {
    require(matrix.places == 0, "a per-synapse product has one result per entry; unset places.");
    require(matrix.format != Format::kGenerated, "a generated matrix has no stored entries.");
    require(product.accumulate || !matrix.permutation.present(),
            "a per-synapse product takes a permutation only when it accumulates.");
  }
  if (product.bounds.present()) {
    require(primitive == Primitive::kPerSynapse && product.accumulate,
            "bounds are for accumulating per-synapse products.");
    check_exactly("bounds", product.bounds, product.result_dtype);
  }
  if (product.active_rows.present()) {
    require(primitive == Primitive::kPush && sparse_rows, "active_rows is for a push of events.");
    check_exactly("active_rows", product.active_rows, DType::kInt32);
    check_exactly("active_count", product.active_count, DType::kInt32);
  }
}

}  // namespace

void check_description(const Product& product) {
  check_sizes(product);
  check_structure(product.matrix);
  if (product.primitive != Primitive::kPerSynapse) check_weights(product.matrix);
  if (product.primitive != Primitive::kPull) check_operand("by_row", product.by_row);
  if (product.primitive != Primitive::kPush) check_operand("by_col", product.by_col);
  check_dtype("result", product.result_dtype, is_floating(product.result_dtype), "a float");
  check_options(product);
}

}  // namespace ranvier
