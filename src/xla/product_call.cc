#include "xla/product_call.h"

#include <cstddef>
#include <cstring>

#include "ranvier/error.h"

namespace ranvier::xla {
namespace {

/// Field for field, `Signature` of python/ranvier/_product/lowering.py. An absent array's type is
/// -1.
struct Signature {
  int64_t primitive, format, rows, cols, entries, weight_kind;
  int64_t groups, batch, batch_axis, row_reading, col_reading;
  int64_t places, slots, shortest_delay, longest_delay, accumulate, result;
  int64_t indices, indptr, weights, row_indices, generator, permutation, delays, step;
  int64_t by_row, by_col, active_rows, active_count, bounds;
  int64_t whole_cols, whole_fan_out;
};

Signature decode(std::span<const int64_t> fields) {
  Signature signature{};
  if (fields.size_bytes() != sizeof(signature)) {
    refuse_other_version();
  }
  std::memcpy(&signature, fields.data(), fields.size_bytes());
  return signature;
}

/// Builds the product, taking each array that is present from `next_array(dtype)`.
template <class NextArray>
Product assemble(const Signature& s, NextArray next_array) {
  const auto array = [&](int64_t dtype) {
    return dtype < 0 ? ArrayRef{} : next_array(static_cast<DType>(dtype));
  };
  const Product product{.primitive = static_cast<Primitive>(s.primitive),
                        .matrix = {.format = static_cast<Format>(s.format),
                                   .rows = s.rows,
                                   .cols = s.cols,
                                   .entries = s.entries,
                                   .indices = array(s.indices),
                                   .indptr = array(s.indptr),
                                   .weights = array(s.weights),
                                   .weight_kind = static_cast<WeightKind>(s.weight_kind),
                                   .row_indices = array(s.row_indices),
                                   .generator = array(s.generator),
                                   .permutation = array(s.permutation),
                                   .places = s.places,
                                   .delays = array(s.delays),
                                   .step = array(s.step),
                                   .slots = s.slots,
                                   .whole_cols = s.whole_cols,
                                   .whole_fan_out = s.whole_fan_out,
                                   .shortest_delay = s.shortest_delay,
                                   .longest_delay = s.longest_delay},
                        .by_row = {array(s.by_row), static_cast<Reading>(s.row_reading)},
                        .by_col = {array(s.by_col), static_cast<Reading>(s.col_reading)},
                        .result_dtype = static_cast<DType>(s.result),
                        .batch = s.batch,
                        .batch_axis = static_cast<BatchAxis>(s.batch_axis),
                        .groups = s.groups,
                        .active_rows = array(s.active_rows),
                        .active_count = array(s.active_count),
                        .accumulate = s.accumulate != 0,
                        .bounds = array(s.bounds)};
  return product;
}

}  // namespace

Product describe_product(std::span<const int64_t> signature) {
  const Product product =
      assemble(decode(signature), [](DType dtype) { return ArrayRef{nullptr, dtype}; });
  check_description(product);
  return product;
}

Product bind_product(const Call& call) {
  int64_t next = 0;
  Product product = assemble(decode(call.int64_array("signature")), [&](DType dtype) {
    const XLA_FFI_Buffer& buffer = call.arg(next++);
    const int64_t groups = buffer.dims[0];
    return ArrayRef{buffer.data, dtype, groups > 1 ? element_count(buffer) / groups : 0};
  });
  product.result = call.ret(0).data;
  return product;
}

std::span<std::byte> scratch_of(const Call& call) {
  const XLA_FFI_Buffer& buffer = call.ret(1);
  return {static_cast<std::byte*>(buffer.data), static_cast<size_t>(element_count(buffer))};
}

}  // namespace ranvier::xla
