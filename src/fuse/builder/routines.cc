// Operations that a routine of fuse/cpu/routines.h does, since their elements depend on one
// another.
#include <algorithm>
#include <limits>

#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

Array blank(const Array& beside, DType dtype, const Shape& shape) {
  return Graph::of(beside).add({Op::kBlank, dtype}, shape);
}

Array widened(const Array& x) {
  return is_floating(x.dtype()) && size_of(x.dtype()) == 2 ? cast(x, DType::kFloat32) : x;
}

/// An array as a matrix, whose rows run along one of its axes.
class Rows {
 public:
  Rows(std::string_view operation, const Array& x, int64_t axis)
      : others_(other_axes(x.rank(), {axis})), axis_(axis), outer_(pick(x.shape(), others_)) {
    check_axes(operation, {axis}, x.shape());
    if (x.size() > INT32_MAX) {
      refuse(operation, "of ", x.size(), " elements (the limit is 2**31 - 1)");
    }
  }

  Array from(const Array& x) const {
    return reshape(transpose(x, joined(others_, {axis_})),
                   {count_elements(outer_), x.shape()[axis_]});
  }

  Array back(const Array& rows) const {
    Axes order = other_axes(std::ssize(others_), {});
    order.insert(order.begin() + axis_, std::ssize(others_));
    return transpose(reshape(rows, joined(outer_, {rows.shape()[1]})), order);
  }

 private:
  Axes others_;
  int64_t axis_;
  Shape outer_;
};

/// For each row, the positions of its `count` lowest ranks.
Array order_of(const Array& ranks, int64_t count) {
  return call_routine("sort", {}, {ranks},
                      {blank(ranks, DType::kInt32, {ranks.shape()[0], count})})[0];
}

Array in_order(const Array& rows, const Array& order) {
  Graph& graph = Graph::of(rows);
  const Array places = order + graph.iota(order.shape(), {rows.shape()[1], 0});
  return graph.add({Op::kTake, rows.dtype()}, order.shape(), {rows, places});
}

}  // namespace

Arrays detail::call_routine(std::string_view name, const Axes& settings, const Arrays& arrays,
                            const Arrays& like, const Axes& inputs, const Axes& outputs) {
  // The arrays that are changed in place come first among the node's operands and results.
  const auto listed = [&](const Arrays& all, const Axes& changed) {
    const Axes order = joined(changed, other_axes(std::ssize(all), changed));
    if (order.size() != all.size()) refuse(name, "with the aliases ", text_of(changed));
    std::vector<fuse::Call::Array> list(all.size());
    for (int k = 0; k < std::ssize(order); ++k) {
      list[order[k]] = {k, all[order[k]].dtype(), all[order[k]].shape()};
    }
    return list;
  };
  const fuse::Call call{std::string(name), settings, listed(arrays, inputs), listed(like, outputs),
                        inputs.size()};
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Array& input = arrays[inputs[k]];
    const Array& output = like[outputs.at(k)];
    if (input.dtype() == output.dtype() && input.size() == output.size()) continue;
    refuse(name, "whose input of ", text_of(input), " is its output of ", text_of(output));
  }
  Arrays operands = arrays;
  for (size_t k = 0; k < arrays.size(); ++k) operands[call.inputs[k].position] = arrays[k];
  return Graph::of(like.at(0)).add_call(call, operands);
}

Array detail::ranks_of(const Array& given) {
  const Array x = widened(given);
  const bool is_wide = size_of(x.dtype()) == 8;
  const DType plain = is_wide ? DType::kUInt64 : DType::kUInt32;
  const DType with_sign = is_wide ? DType::kInt64 : DType::kInt32;
  const uint64_t sign = uint64_t{1} << (is_wide ? 63 : 31);
  if (is_floating(x.dtype())) {
    const Array bits = bitcast(x, plain);
    return where(bits >= sign, ~bits, bits | sign);
  }
  return x.dtype() >= DType::kUInt8 ? cast(x, plain) : bitcast(cast(x, with_sign), plain) ^ sign;
}

Arrays detail::sort(const Arrays& arrays, int64_t axis, int64_t keys) {
  const Rows rows("sort", arrays.at(0), axis);
  std::optional<Array> order;
  // Each sort is stable, so the last key goes first.
  for (int64_t k = keys - 1; k >= 0; --k) {
    Array key = widened(rows.from(arrays.at(k)));
    if (is_floating(key.dtype())) {
      const Array is_nan = apply("ne", {key, key});
      key = where(is_nan, std::numeric_limits<double>::quiet_NaN(), where(key == 0, 0, key));
    }
    const Array next = order_of(ranks_of(order ? in_order(key, *order) : key), key.shape()[1]);
    order = order ? in_order(*order, next) : next;
  }
  Arrays sorted;
  for (const Array& x : arrays) sorted.push_back(rows.back(in_order(rows.from(x), order.value())));
  return sorted;
}

Arrays detail::top_k(const Array& x, int64_t axis, int64_t count) {
  const Rows rows("top_k", x, axis);
  const Array order = order_of(~ranks_of(rows.from(x)), count);
  return {rows.back(in_order(rows.from(x), order)), rows.back(order)};
}

Array detail::cumulate(std::string_view function, const Array& x, int64_t axis, bool reverse) {
  check_axes(function, {axis}, x.shape());
  const auto middle = x.shape().begin() + axis;
  const Array folded = reshape(x, {count_elements({x.shape().begin(), middle}), *middle,
                                   count_elements({middle + 1, x.shape().end()})});
  const Axes settings{function_for(function, x.dtype()), reverse ? 1 : 0};
  return reshape(call_routine("cumulate", settings, {folded}, {folded})[0], x.shape());
}

Array detail::solve_tridiagonal(const Array& lower, const Array& diagonal, const Array& upper,
                                const Array& right) {
  function_for("sqrt", right.dtype());  // Refuses all but float32 and float64.
  const Shape& shape = diagonal.shape();
  const Shape flat{count_elements({shape.begin(), shape.end() - 1}), shape.back()};
  const Array sides = reshape(right, joined(flat, {right.shape().back()}));
  const Arrays arrays{reshape(lower, flat), reshape(diagonal, flat), reshape(upper, flat), sides};
  return reshape(call_routine("tridiagonal solve", {}, arrays, {sides})[0], right.shape());
}

}  // namespace ranvier::loop
