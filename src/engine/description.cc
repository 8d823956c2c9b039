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

void check_dtype(const char* name, DType dtype, bool is_right, const char* expected) {
  if (is_right) return;
  const char* got = dtype <= DType::kBool ? name_of(dtype) : "unknown";
  throw InvalidArgument(
      concat("product: the type of ", name, " is ", got, "; expected ", expected));
}

void check_operand(const char* name, const OperandRef& operand) {
  const DType dtype = operand.array.dtype;
  const bool is_right =
      operand.reading == Reading::kEvents ? dtype <= DType::kBool : is_floating(dtype);
  check_dtype(name, dtype, is_right, "floating-point values, or events.");
}

}  // namespace

void check_description(const Product& product) {
  // Far beyond any memory, and low enough that no byte count overflows.
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  const MatrixRef& matrix = product.matrix;
  check_count("rows", matrix.rows, kMaxNeurons);
  check_count("cols", matrix.cols, kMaxNeurons);
  check_count("entries", matrix.entries, matrix.rows == 0 ? 0 : kMaxElements);
  const int64_t neurons = matrix.rows + matrix.cols + 1;
  check_count("batch", product.batch, kMaxElements / neurons);
  check_count("groups", product.groups,
              kMaxElements / (neurons * product.batch + matrix.entries + 1) + 1);

  check_dtype("indices", matrix.indices.dtype, is_integer(matrix.indices.dtype), "an integer.");
  if (matrix.format == Format::kCompressed) {
    check_dtype("indptr", matrix.indptr.dtype, is_integer(matrix.indptr.dtype), "an integer.");
  } else if (matrix.rows > 0 && matrix.entries % matrix.rows != 0) {
    throw InvalidArgument(concat("product: ", matrix.entries, " entries do not fill ", matrix.rows,
                                 " rows evenly; use compressed rows."));
  }
  if (product.primitive != Primitive::kPerSynapse) {
    check_dtype("weights", matrix.weights.dtype, is_floating(matrix.weights.dtype), "a float.");
  }
  if (product.primitive != Primitive::kPull) check_operand("by_row", product.by_row);
  if (product.primitive != Primitive::kPush) check_operand("by_col", product.by_col);
  check_dtype("result", product.result_dtype, is_floating(product.result_dtype), "a float.");
}

}  // namespace ranvier
