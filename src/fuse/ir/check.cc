// What makes a program sound. The builder makes no other, but words may come from anywhere.
#include <algorithm>
#include <utility>

#include "fuse/ir/program.h"
#include "ranvier/error.h"

namespace ranvier::fuse {
namespace {

bool lies_in(const Places& places, int64_t size) {
  return places.lowest() >= 0 && places.highest() < size;
}

/// Whether a node's operands are its regions' arguments, and its results follow it.
bool fits_regions(int id, const std::vector<Node>& nodes) {
  const Node& node = nodes[id];
  if (node.regions.empty() || (node.op != Op::kBranch && node.regions.size() > 1)) return false;
  const int64_t steps = node.op == Op::kScan ? node.length : node.op == Op::kBranch ? 1 : 0;
  const auto holds = [&](int outer, const Node& inner, bool is_stacked) {
    int64_t size = 0;
    return !__builtin_mul_overflow(inner.size, is_stacked ? steps : 1, &size) &&
           nodes[outer].dtype == inner.dtype && nodes[outer].size == size;
  };
  const int carries = static_cast<int>(node.bases());
  size_t next = carries;
  for (const Program& region : node.regions) {
    check_program(region);
    for (int k = 0; k < std::max(region.count_arguments(), carries); ++k) {
      const size_t position = k < carries ? k : next++;
      if (k >= std::ssize(region.nodes) || position >= node.operands.size()) return false;
      const Node& argument = region.nodes[k];
      if ((k < carries) != (argument.op == Op::kCarry) ||
          (node.op == Op::kWhile && argument.op == Op::kSliced) ||
          !holds(node.operands[position], argument, argument.op == Op::kSliced)) {
        return false;
      }
    }
    if (region.results.size() != node.regions[0].results.size()) return false;
    for (int k = 0; k < std::ssize(region.results); ++k) {
      const int own = id + 1 + k;
      if (own >= std::ssize(nodes) || nodes[own].op != Op::kResult || nodes[own].position != k ||
          !holds(own, region.nodes[region.results[k]], k >= carries)) {
        return false;
      }
    }
  }
  if (node.op == Op::kBranch) {
    return next + 1 == node.operands.size() &&
           holds(node.operands.back(), {Op::kConstant, DType::kInt32, 1}, false);
  }
  if (node.op == Op::kScan) return next == node.operands.size() && steps >= 0;
  return next == node.operands.size() && carries > 0 &&
         std::ssize(node.regions[0].results) == carries &&
         holds(node.operands[0], {Op::kCarry, DType::kBool, 1}, false);
}

/// Whether a routine's arrays are the node's operands and the results that follow it.
bool fits_call(int id, const std::vector<Node>& nodes) {
  const Node& node = nodes[id];
  const Call& call = node.call;
  const auto holds = [&](const Call::Array& array, int own) {
    int64_t size = 1;
    for (const int64_t extent : array.shape) {
      if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) return false;
    }
    return nodes[own].dtype == array.dtype && nodes[own].size == size;
  };
  const auto is_operand = [&](const Call::Array& array) {
    return array.position >= 0 && array.position < std::ssize(node.operands) &&
           holds(array, node.operands[array.position]);
  };
  const auto is_result = [&](const Call::Array& array) {
    const int k = array.position;
    return k >= 0 && k < node.count_results() && holds(array, id + 1 + k) &&
           (std::cmp_greater_equal(k, call.changed) || holds(array, node.operands[k]));
  };
  if (call.changed > std::min(node.operands.size(), call.outputs.size())) return false;
  for (int k = 0; k < node.count_results(); ++k) {
    const int own = id + 1 + k;
    if (own >= std::ssize(nodes) || nodes[own].op != Op::kResult || nodes[own].position != k) {
      return false;
    }
  }
  return std::ranges::all_of(call.inputs, is_operand) &&
         std::ranges::all_of(call.outputs, is_result);
}

bool is_sound(int id, const std::vector<Node>& nodes) {
  const Node& node = nodes[id];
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
  if (node.has_regions()) return fits_regions(id, nodes);
  switch (node.op) {
    case Op::kCall:
      return fits_call(id, nodes);
    case Op::kResult:
      return count == 1 && node.operands[0] == id - 1 - node.position &&
             node.position < operand(0).count_results();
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
      return count == 1 && arity == 2 && node.inner > 0 && node.size % node.inner == 0 &&
             is(0, node.dtype, node.size * node.length);
    case Op::kProduct: {
      Product product = node.product;
      check_description(product);
      size_t k = product.accumulate ? 1 : 0;
      for (const ArrayRef* array : arrays_of(product)) {
        if (k >= count || operand(k).dtype != array->dtype) return false;
        ++k;
      }
      return k == count && node.dtype == product.result_dtype &&
             node.size == product.groups * product.result_size();
    }
    case Op::kMatmul: {
      if (node.leading < 1 || node.inner < 1 || node.size % node.inner != 0) return false;
      const int64_t rows = node.size / node.inner;
      return count == 2 && is_floating(node.dtype) && rows % node.leading == 0 &&
             is(0, node.dtype, rows * node.length) &&
             is(1, node.dtype, node.leading * node.length * node.inner);
    }
    case Op::kCheck:
      return count == 2 && is(0, DType::kBool, operand(1).size) && node.requirement.trial_size > 0;
    default:
      return count == 0 && node.op <= Op::kFill;
  }
}

}  // namespace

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
                is_sound(id, nodes),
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
