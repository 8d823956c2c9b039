// Reductions, and the operations that are made of them.
#include <algorithm>
#include <limits>

#include "fuse/builder/graph.h"
#include "toolchain/text.h"

namespace ranvier::loop {

using namespace detail;

long double detail::identity_of(std::string_view function, DType dtype) {
  if (!toolchain::is_one_of(function, "max min bit_and")) return function == "mul" ? 1 : 0;
  if (dtype == DType::kBool) return function == "max" ? 0 : 1;
  if (is_floating(dtype)) {
    return (function == "max" ? -1 : 1) * std::numeric_limits<long double>::infinity();
  }
  return visit_integer(dtype, [&]<class T>(TypeTag<T>) -> long double {
    if (function == "bit_and") return static_cast<T>(-1);
    return function == "max" ? std::numeric_limits<T>::min() : std::numeric_limits<T>::max();
  });
}

namespace {

/// A matrix product with fewer terms is not worth a call of the library's kernels.
constexpr int64_t kLeastMatmulTerms = 1024;

/// A sum over a product of broadcasts, which the compiler never stores.
Array contract_in_place(const Array& a, const Array& b, const Axes& a_summed, const Axes& b_summed,
                        const Axes& a_batch, const Axes& b_batch) {
  const Axes a_paired = joined(a_batch, a_summed);
  const Axes b_paired = joined(b_batch, b_summed);
  // An axis of the product of broadcasts, with its stride in each operand.
  struct Axis {
    int64_t extent, in_a, in_b;
  };
  const Axes in_a = strides_of(a.shape());
  const Axes in_b = strides_of(b.shape());
  const auto paired = [&](int64_t i, int64_t j) { return Axis{a.shape()[i], in_a[i], in_b[j]}; };
  std::vector<Axis> axes;
  axes.reserve(a.rank() + b.rank());
  for (size_t k = 0; k < a_batch.size(); ++k) axes.push_back(paired(a_batch[k], b_batch[k]));
  for (const int64_t k : other_axes(a.rank(), a_paired)) axes.push_back({a.shape()[k], in_a[k], 0});
  for (const int64_t k : other_axes(b.rank(), b_paired)) axes.push_back({b.shape()[k], 0, in_b[k]});
  // The innermost axis should be one along which the larger operand is contiguous.
  const bool keeps_inner =
      !axes.empty() && (b.size() > a.size() ? axes.back().in_b : axes.back().in_a) == 1;
  const int64_t first_summed = std::ssize(axes) - (keeps_inner ? 1 : 0);
  Axes summed;
  for (size_t k = 0; k < a_summed.size(); ++k) {
    summed.push_back(first_summed + std::ssize(summed));
    axes.insert(axes.begin() + summed.back(), paired(a_summed[k], b_summed[k]));
  }
  const auto listed = [&](int64_t Axis::* field) {
    Axes list;
    for (const Axis& axis : axes) list.push_back(axis.*field);
    return list;
  };
  const Array left = view(a, listed(&Axis::extent), listed(&Axis::in_a));
  const Array right = view(b, listed(&Axis::extent), listed(&Axis::in_b));
  return a.dtype() == DType::kBool ? reduce("bit_or", left & right, summed)
                                   : sum(left * right, summed);
}

}  // namespace

Array reduce(std::string_view function, const Array& x, const Axes& axes) {
  if (!toolchain::is_one_of(function, "add mul max min bit_and bit_or bit_xor")) {
    refuse("reduce", "by `", function, "`, whose result would depend on the order of the elements");
  }
  check_axes("reduce", axes, x.shape());
  const int number = function_for(function, x.dtype());
  // The folded axes move together, to the place of the first.
  const Axes kept = other_axes(x.rank(), axes);
  const Axes folded = other_axes(x.rank(), kept);
  const auto after = axes.empty() ? kept.end() : std::ranges::upper_bound(kept, folded[0]);
  const Axes inner(after, kept.end());
  const Array ordered = transpose(x, joined(joined({kept.begin(), after}, folded), inner));
  Graph& graph = Graph::of(x);
  return graph.add({.op = Op::kReduce,
                    .dtype = x.dtype(),
                    .function = number,
                    .length = count_elements(pick(x.shape(), folded)),
                    .inner = count_elements(pick(x.shape(), inner)),
                    .bits = bits_of(identity_of(function, x.dtype()), x.dtype())},
                   pick(x.shape(), kept), {ordered});
}

Array position_of(std::string_view extreme, const Array& x, int64_t axis) {
  check_axes("position_of", {axis}, x.shape());
  if (!toolchain::is_one_of(extreme, "max min") || x.shape()[axis] == 0) {
    refuse("position_of", "for the \"", extreme, "\" along axis ", axis, " of ", text_of(x));
  }
  const Array best =
      broadcast_along(reduce(extreme, x, {axis}), x.shape(), other_axes(x.rank(), {axis}));
  const Array places = positions(Graph::of(x), x.shape(), axis, DType::kInt32);
  const Array is_nan = apply("ne", {x, x});
  return reduce("min", where((x == best) | is_nan, places, x.shape()[axis] - 1), {axis});
}

Array dot(const Array& a, const Array& b) { return contract(a, b, {a.rank() - 1}, {0}, {}, {}); }

Array detail::contract(const Array& a, const Array& b, const Axes& a_summed, const Axes& b_summed,
                       const Axes& a_batch, const Axes& b_batch) {
  const Axes a_paired = joined(a_batch, a_summed);
  const Axes b_paired = joined(b_batch, b_summed);
  check_axes("dot", a_paired, a.shape());
  check_axes("dot", b_paired, b.shape());
  if (pick(a.shape(), a_paired) != pick(b.shape(), b_paired)) {
    refuse("dot", "of ", text_of(a), " and ", text_of(b), ", whose summed axes differ");
  }
  if (a.dtype() != b.dtype() || (is_floating(a.dtype()) && size_of(a.dtype()) == 2)) {
    refuse("dot", "of ", name_of(a.dtype()), " and ", name_of(b.dtype()),
           " (use float32 for both)");
  }
  const Axes a_kept = other_axes(a.rank(), a_paired);
  const Axes b_kept = other_axes(b.rank(), b_paired);
  const int64_t rows = count_elements(pick(a.shape(), a_kept));
  const int64_t length = count_elements(pick(a.shape(), a_summed));
  const int64_t cols = count_elements(pick(b.shape(), b_kept));
  if (!is_floating(a.dtype()) || rows * cols == 1 || std::max({rows, length, cols}) > kMaxNeurons ||
      count_elements({rows, length, cols}) < kLeastMatmulTerms) {
    return contract_in_place(a, b, a_summed, b_summed, a_batch, b_batch);
  }
  const Node node{.op = Op::kMatmul,
                  .dtype = a.dtype(),
                  .length = length,
                  .inner = cols,
                  .leading = count_elements(pick(a.shape(), a_batch))};
  return Graph::of(a).add(node,
                          joined(pick(a.shape(), joined(a_batch, a_kept)), pick(b.shape(), b_kept)),
                          {transpose(a, joined(joined(a_batch, a_kept), a_summed)),
                           transpose(b, joined(b_paired, b_kept))});
}

Array detail::pack_bits(const Array& x) {
  constexpr int64_t kBits = 32;
  const int64_t words = ceil_div(x.shape().at(1), kBits);
  Array bits = apply("is_event", {x});
  if (const int64_t missing = words * kBits - x.shape()[1]; missing > 0) {
    bits = pad(bits, false, {0, 0, 0}, {0, missing, 0}, {0, 0, 0});
  }
  const Shape shape{x.shape()[0], words, kBits, x.shape().at(2)};
  const Array masks = apply("shift_left", {1, positions(Graph::of(x), {kBits}, 0, DType::kUInt32)});
  return reduce("bit_or", where(reshape(bits, shape), broadcast_along(masks, shape, {2}), 0), {2});
}

}  // namespace ranvier::loop
