// What makes a program sound. The builder makes no other, but a serialised one may come from
// anywhere.
#include <algorithm>
#include <array>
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

/// Whether a visit's operands hold all that its synapses can reach, and its results follow it.
bool fits_visit(int id, const std::vector<Node>& nodes) {
  const Node& node = nodes[id];
  const Visit& v = node.visit;
  const auto is_count = [](int64_t n) { return n > 0 && n <= INT32_MAX; };
  if (node.regions.size() != 1 ||
      !std::ranges::all_of(std::array{v.rows, v.cols, v.groups, v.lanes, v.slots}, is_count))
    return false;
  const Program& rule = node.regions[0];
  check_program(rule);
  const auto holds = [&](int position, int64_t count, int64_t width, bool may_share = true) {
    int64_t own = 0;
    if (position < 0 || position >= std::ssize(node.operands) ||
        __builtin_mul_overflow(count, width, &own)) {
      return false;
    }
    const int64_t size = nodes[node.operands[position]].size;
    return (may_share && size == own) || (size % v.groups == 0 && size / v.groups == own);
  };
  const auto type_at = [&](int position) { return nodes[node.operands[position]].dtype; };
  const auto may_have = [&](int position, int64_t count) {
    return position == -1 || (holds(position, count, 1) && is_integer(type_at(position)));
  };
  const auto exists = [&](Visit::Side side) {
    return side <= Visit::Side::kWhole && (side != Visit::Side::kRing || v.delays >= 0);
  };
  const bool is_dense = v.indices < 0;
  if (v.entries < 0 || !holds(v.events, v.event_count(), 1) || type_at(v.events) != DType::kBool ||
      !may_have(v.indptr, v.rows + 1) || !may_have(v.indices, v.entries) ||
      !may_have(v.permutation, v.entries) || !may_have(v.delays, v.entries) ||
      !may_have(v.step, 1) || (v.delays < 0) != (v.step < 0) ||
      (is_dense ? v.indptr >= 0 || v.entries != v.rows * v.cols : v.is_transposed) ||
      (v.indptr < 0 && v.entries % v.rows != 0) || !rule.carries().empty() ||
      rule.count_arguments() != std::ssize(v.reads) || rule.results.size() != v.writes.size()) {
    return false;
  }
  for (size_t k = 0; k < v.reads.size(); ++k) {
    const auto [position, side] = v.reads[k];
    if (!exists(side) || !holds(position, v.count(side), node.read_width(k)) ||
        type_at(position) != rule.nodes[k].dtype ||
        (side != Visit::Side::kWhole && rule.nodes[k].size % v.lanes != 0)) {
      return false;
    }
  }
  for (int k = 0; k < std::ssize(v.writes); ++k) {
    const Node& made = rule.nodes[rule.results[k]];
    const int own = id + 1 + k;
    const bool can_add = made.dtype == DType::kFloat32 || made.dtype == DType::kFloat64;
    if (!exists(v.writes[k]) || made.size % v.lanes != 0 ||
        !holds(k, v.count(v.writes[k]), node.written_width(k), false) || type_at(k) != made.dtype ||
        (v.writes[k] != Visit::Side::kSynapse && !can_add) || own >= std::ssize(nodes) ||
        nodes[own].op != Op::kResult || nodes[own].position != k ||
        nodes[own].dtype != made.dtype || nodes[own].size != nodes[node.operands[k]].size) {
      return false;
    }
  }
  return true;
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
  if (node.op == Op::kVisit) return fits_visit(id, nodes);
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
