// Operations on each element: their types, and the broadcasting of their operands.
#include <algorithm>

#include "fuse/builder/graph.h"
#include "toolchain/text.h"

namespace ranvier::loop {

using namespace detail;

namespace {

constexpr std::string_view kPredicates = "eq ne lt le gt ge is_event is_finite";

/// As in `fuse::Function::kinds`.
char kind_of(DType dtype) {
  if (is_floating(dtype)) return is_half(dtype) ? 'h' : 'f';
  return dtype == DType::kBool ? 'b' : dtype >= DType::kUInt8 ? 'u' : 'i';
}

Shape common_shape(std::string_view function, const Arrays& operands) {
  Shape shape;
  for (const Array& x : operands) {
    if (x.rank() > std::ssize(shape)) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
    const Shape before = shape;
    auto common = shape.end() - x.rank();
    for (const int64_t extent : x.shape()) {
      if (*common == 1) *common = extent;
      if (*common++ != extent && extent != 1) {
        refuse(function, "on the shapes ", text_of(before), " and ", text_of(x.shape()),
               ", which do not broadcast");
      }
    }
  }
  return shape;
}

Array map(std::string_view function, Arrays operands, DType result) {
  const int number = function_for(function, operands.back().dtype());
  const Shape shape = common_shape(function, operands);
  for (Array& x : operands) x = broadcast(x, shape);
  return Graph::of(operands[0])
      .add({.op = Op::kMap, .dtype = result, .function = number}, shape, operands);
}

}  // namespace

int detail::function_for(std::string_view name, DType dtype) {
  const int number = fuse::function_named(name);
  if (number == std::ssize(fuse::functions()))
    refuse(name, "since there is no function of that name");
  const std::string_view kinds = fuse::functions()[number].kinds;
  if (kinds.find(kind_of(dtype)) == std::string_view::npos) {
    refuse(name, "on ", name_of(dtype), " (convert its operands to ",
           toolchain::contains(kinds, "f") ? "float32" : "uint32", ")");
  }
  return number;
}

Array apply(std::string_view function, const std::vector<Operand>& operands) {
  const auto has_array = [](const Operand& x) { return x.array.has_value(); };
  const auto first_array = std::ranges::find_if(operands, has_array);
  if (first_array == operands.end()) refuse(function, "without an array among its operands");
  if (function.ends_with("cast")) refuse(function, "by its name (call `", function, "`)");
  Graph& graph = Graph::of(first_array->array.value());

  // All operands but the condition of a selection have one type.
  const auto alike = operands.begin() + (function == "select" && operands.size() > 1 ? 1 : 0);
  const auto typed = std::find_if(alike, operands.end(), has_array);
  DType dtype = typed != operands.end() ? typed->array.value().dtype() : operands.back().own_dtype;
  if (typed == operands.end() && (is_floating(dtype) || is_floating(alike->own_dtype))) {
    dtype = DType::kFloat32;
  }
  const size_t arity = fuse::functions()[function_for(function, dtype)].arity;
  if (operands.size() != arity) {
    refuse(function, "with ", operands.size(), " operands, since it takes ", arity);
  }
  Arrays arrays;
  for (auto x = operands.begin(); x != operands.end(); ++x) {
    const DType wanted = x < alike ? DType::kBool : dtype;
    const Array& array = arrays.emplace_back(x->array ? *x->array : graph.fill(x->number, wanted));
    if (array.dtype() == wanted) continue;
    if (x < alike) refuse("where", "with a condition of ", name_of(array.dtype()), ", not bool");
    refuse(function, "on a mixture of ", name_of(dtype), " and ", name_of(array.dtype()),
           " (cast one of them)");
  }
  if (function.starts_with("threefry") && dtype != DType::kUInt32) {
    refuse(function, "on ", name_of(dtype), " (convert its operands to uint32)");
  }
  return map(function, arrays, toolchain::is_one_of(function, kPredicates) ? DType::kBool : dtype);
}

Array choose(const Array& which, const Arrays& cases) {
  if (cases.empty()) refuse("choose", "with no case");
  if (which.dtype() == DType::kBool && cases.size() == 2) return where(which, cases[1], cases[0]);
  if (is_floating(which.dtype())) refuse("choose", "by ", text_of(which));
  const Array number = size_of(which.dtype()) < 4 ? cast(which, DType::kInt32) : which;
  Array result = broadcast(cases[0], common_shape("choose", {which, cases[0]}));
  for (size_t k = 1; k < cases.size(); ++k) result = where(number >= k, cases[k], result);
  return result;
}

Array power(const Array& x, int64_t exponent) {
  if (exponent == 0) return Graph::of(x).fill(1, x.dtype(), x.shape());
  // The order of the factors is XLA's, and so is the rounding.
  auto rest = static_cast<uint64_t>(exponent);
  if (exponent < 0) rest = 0 - rest;
  Array square = x;
  for (; rest % 2 == 0; rest /= 2) square = square * square;
  Array result = square;
  for (rest /= 2; rest > 0; rest /= 2) {
    square = square * square;
    if (rest % 2 == 1) result = result * square;
  }
  return exponent < 0 ? 1 / result : result;
}

Array cast(const Array& x, DType dtype) { return x.dtype() == dtype ? x : map("cast", {x}, dtype); }

Array bitcast(const Array& x, DType dtype) {
  if (dtype == DType::kBool) refuse("bitcast", "to bool (compare with 0 instead)");
  if (size_of(dtype) != size_of(x.dtype())) {
    refuse("bitcast", "from ", name_of(x.dtype()), " to ", name_of(dtype),
           ", which has another width");
  }
  return map("bitcast", {x}, dtype);
}

}  // namespace ranvier::loop
