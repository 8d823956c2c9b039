#include "fuse/ir/program.h"

#include <algorithm>

#include "ranvier/error.h"

namespace ranvier::fuse {
namespace {

constexpr Function kFunctions[] = {
    {"copy", 1, "biufh"},
    {"select", 3, "biufh"},
    {"cast", 1, "biufh"},
    {"bitcast", 1, "iufh"},
    {"is_event", 1, "biufh"},
    {"eq", 2, "biuf"},
    {"ne", 2, "biuf"},
    {"lt", 2, "biuf"},
    {"le", 2, "biuf"},
    {"gt", 2, "biuf"},
    {"ge", 2, "biuf"},
    {"max", 2, "biuf"},
    {"min", 2, "biuf"},
    {"bit_and", 2, "biu"},
    {"bit_or", 2, "biu"},
    {"bit_xor", 2, "biu"},
    {"bit_not", 1, "biu"},
    {"shift_left", 2, "iu"},
    {"shift_right_logical", 2, "iu"},
    {"shift_right_arithmetic", 2, "iu"},
    {"population_count", 1, "iu"},
    {"clz", 1, "iu"},
    {"add", 2, "iuf"},
    {"sub", 2, "iuf"},
    {"mul", 2, "iuf"},
    {"div", 2, "iuf"},
    {"rem", 2, "iuf"},
    {"neg", 1, "iuf"},
    {"abs", 1, "iuf"},
    {"sign", 1, "iuf"},
    {"exp", 1, "f"},
    {"exp2", 1, "f"},
    {"expm1", 1, "f"},
    {"log", 1, "f"},
    {"log1p", 1, "f"},
    {"tanh", 1, "f"},
    {"logistic", 1, "f"},
    {"sin", 1, "f"},
    {"cos", 1, "f"},
    {"pow", 2, "f"},
    {"sqrt", 1, "f"},
    {"rsqrt", 1, "f"},
    {"cbrt", 1, "f"},
    {"floor", 1, "f"},
    {"ceil", 1, "f"},
    {"round", 1, "f"},
    {"rint", 1, "f"},
    {"is_finite", 1, "f"},
    {"tan", 1, "f"},
    {"asin", 1, "f"},
    {"acos", 1, "f"},
    {"atan", 1, "f"},
    {"atan2", 2, "f"},
    {"sinh", 1, "f"},
    {"cosh", 1, "f"},
    {"asinh", 1, "f"},
    {"acosh", 1, "f"},
    {"atanh", 1, "f"},
    {"erf", 1, "f"},
    {"erfc", 1, "f"},
    {"threefry_first", 4, "u"},
    {"threefry_second", 4, "u"},
};

bool lies_in(const Places& places, int64_t size) {
  return places.lowest() >= 0 && places.highest() < size;
}

bool is_sound(const Node& node, const std::vector<Node>& nodes) {
  const size_t count = node.operands.size();
  const auto operand = [&](size_t k) -> const Node& { return nodes[node.operands[k]]; };
  const auto is = [&](size_t k, DType dtype, int64_t size) {
    return k < count && operand(k).dtype == dtype && operand(k).size == size;
  };
  const auto may_shift = [&](size_t k) {
    return count == k || (count == k + 1 && is(k, DType::kInt32, 1));
  };
  const size_t arity = functions()[node.function].arity;
  if (node.has_base() && !is(0, node.dtype, node.size)) return false;
  switch (node.op) {
    case Op::kIota:
      return count == 0 && node.dtype == DType::kInt32 && node.places.size() == node.size;
    case Op::kMap:
      return count == arity &&
             std::ranges::all_of(node.operands, [&](int k) { return nodes[k].size == node.size; });
    case Op::kView:
      return may_shift(1) && operand(0).dtype == node.dtype && node.places.size() == node.size &&
             lies_in(node.places, operand(0).size);
    case Op::kTake:
      return count == 2 && operand(0).dtype == node.dtype && operand(0).size > 0 &&
             is(1, DType::kInt32, node.size);
    case Op::kUpdate:
      return may_shift(2) && is(1, node.dtype, node.places.size()) &&
             lies_in(node.places, node.size);
    case Op::kScatter:
      return count == 3 && operand(1).dtype == DType::kInt32 &&
             is(2, node.dtype, operand(1).size) && (node.function == 0 || arity == 2);
    case Op::kReduce:
      return count == 2 && arity == 2 && node.inner > 0 && node.size % node.inner == 0 &&
             is(0, node.dtype, node.size * node.length) && is(1, node.dtype, 1);
    case Op::kProduct: {
      Product product = node.product;
      size_t k = product.accumulate ? 1 : 0;
      for (const ArrayRef* array : arrays_of(product)) {
        if (k >= count || operand(k).dtype != array->dtype) return false;
        ++k;
      }
      return k == count && node.dtype == product.result_dtype &&
             node.size == product.groups * product.result_size();
    }
    case Op::kCheck:
      return count == 2 && is(0, DType::kBool, operand(1).size) && node.requirement.trial_size > 0;
    default:
      return count == 0 && node.op <= Op::kBlank;
  }
}

}  // namespace

std::span<const Function> functions() { return kFunctions; }

int64_t Places::size() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

int64_t Places::lowest() const {
  int64_t place = offset;
  for (const Axis& axis : axes) place += (axis.extent - 1) * std::min<int64_t>(axis.stride, 0);
  return place;
}

int64_t Places::highest() const {
  int64_t place = offset;
  for (const Axis& axis : axes) place += (axis.extent - 1) * std::max<int64_t>(axis.stride, 0);
  return place;
}

Places Places::merged() const {
  Places result{offset, {}};
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!result.axes.empty() && result.axes.back().stride == axis.extent * axis.stride) {
      result.axes.back() = {result.axes.back().extent * axis.extent, axis.stride};
    } else {
      result.axes.push_back(axis);
    }
  }
  return result;
}

bool Node::reads_locally(size_t position) const {
  if (op == Op::kTake || op == Op::kUpdate) return position == 1;
  if (op == Op::kScatter) return position > 0;
  return op == Op::kMap || (op == Op::kReduce && position == 0);
}

DType Node::sum_type() const {
  const bool rounds = function_name() == "add" || function_name() == "mul";
  if (dtype == DType::kFloat32 && rounds) return DType::kFloat64;
  return dtype == DType::kBool ? DType::kUInt8 : dtype;
}

std::vector<int> Program::carries() const {
  std::vector<int> found;
  for (int id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].op == Op::kCarry) found.push_back(id);
  }
  return found;
}

std::vector<ArrayRef*> arrays_of(Product& product) {
  MatrixRef& m = product.matrix;
  std::vector<ArrayRef*> arrays;
  for (ArrayRef* array :
       {&m.indices, &m.indptr, &m.weights, &m.row_indices, &m.generator, &m.permutation, &m.delays,
        &m.step, &product.by_row.array, &product.by_col.array, &product.active_rows,
        &product.active_count, &product.bounds}) {
    if (array->present()) arrays.push_back(array);
  }
  return arrays;
}

void check_program(const Program& program) {
  const std::vector<Node>& nodes = program.nodes;
  const auto require = [](bool holds, const char* part, size_t index) {
    if (holds) return;
    throw InvalidArgument(detail::concat("fused_scan: ", part, " ", index,
                                         " of the program is malformed. Please report this."));
  };
  require(nodes.size() <= kMostNodes, "node", kMostNodes);
  for (int id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    require(node.size >= 0 && node.size <= kMostElements && is_real(node.dtype) &&
                node.function >= 0 && node.function < std::ssize(functions()) &&
                (id == 0 || !node.is_argument() || nodes[id - 1].is_argument()) &&
                std::ranges::all_of(
                    node.operands, [&](int k) { return k >= 0 && k < id; }) &&
                std::ranges::all_of(
                    node.places.axes, [](Axis axis) { return axis.extent > 0; }) &&
                is_sound(node, nodes),
            "node", id);
  }
  const std::vector<int> carries = program.carries();
  require(carries.size() <= program.results.size(), "result", program.results.size());
  for (size_t k = 0; k < program.results.size(); ++k) {
    const int id = program.results[k];
    require(id >= 0 && id < std::ssize(nodes), "result", k);
    require(k >= carries.size() || (nodes[id].dtype == nodes[carries[k]].dtype &&
                                    nodes[id].size == nodes[carries[k]].size),
            "result", k);
  }
}

}  // namespace ranvier::fuse
