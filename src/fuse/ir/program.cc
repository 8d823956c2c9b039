#include "fuse/ir/program.h"

#include <algorithm>

#include "toolchain/text.h"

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
    {"erf_inv", 1, "f"},
    {"lgamma", 1, "f"},
    {"threefry_first", 4, "u"},
    {"threefry_second", 4, "u"},
    {"nextafter", 2, "f"},
};

}  // namespace

std::span<const Function> functions() { return kFunctions; }

int function_named(std::string_view name) {
  return static_cast<int>(std::ranges::find(kFunctions, name, &Function::name) - kFunctions);
}

bool Node::reads_locally(size_t k) const {
  if (op == Op::kTake || op == Op::kUpdate) return k == 1;
  if (op == Op::kScatter) return k > 0;
  return op == Op::kMap || op == Op::kReduce;
}

DType Node::sum_type() const {
  const bool rounds = function_name() == "add" || function_name() == "mul";
  if (dtype == DType::kFloat32 && rounds) return DType::kFloat64;
  return dtype == DType::kBool ? DType::kUInt8 : dtype;
}

bool Node::is_series() const {
  const std::string_view name = function_name();
  return op == Op::kMap &&
         (name.starts_with("exp") || name.starts_with("log") || name.starts_with("threefry") ||
          toolchain::is_one_of(name, "tanh sin cos pow sinh cosh atan erf erf_inv lgamma"));
}

bool Node::is_scalar_call() const {
  const std::string_view name = function_name();
  return op == Op::kMap && is_floating(dtype) &&
         (toolchain::is_one_of(name,
                               "rem cbrt tan asin acos atan2 asinh acosh atanh erfc nextafter") ||
          (dtype == DType::kFloat64 &&
           toolchain::is_one_of(name, "exp2 sin cos pow sinh cosh atan erf")));
}

int64_t Node::read_width(size_t k) const {
  return regions[0].nodes[k].size / (visit.reads[k].side == Visit::Side::kWhole ? 1 : visit.lanes);
}

int64_t Node::written_width(size_t k) const {
  return regions[0].nodes[regions[0].results[k]].size / visit.lanes;
}

size_t Node::bases() const {
  if (op == Op::kVisit) return visit.writes.size();
  if (has_regions()) return regions[0].carries().size();
  if (op == Op::kCall) return call.changed;
  return has_base() ? 1 : 0;
}

int Node::count_results() const {
  return static_cast<int>(has_regions() ? regions[0].results.size() : call.outputs.size());
}

int Program::count_arguments() const {
  return static_cast<int>(std::ranges::find(nodes, false, &Node::is_argument) - nodes.begin());
}

std::vector<int> Program::carries() const {
  std::vector<int> found;
  for (int id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].op == Op::kCarry) found.push_back(id);
  }
  return found;
}

namespace {

bool has_check(const Node& node) {
  const auto in_region = [](const Program& region) {
    return std::ranges::any_of(region.nodes, has_check);
  };
  return node.op == Op::kCheck || std::ranges::any_of(node.regions, in_region);
}

}  // namespace

std::vector<bool> find_live(const Program& program, bool keeps_checks) {
  const std::vector<Node>& nodes = program.nodes;
  std::vector<bool> is_live(nodes.size());
  for (const int result : program.results) is_live[result] = true;
  for (auto id = std::ssize(nodes) - 1; id >= 0; --id) {
    const Node& node = nodes[id];
    if (!is_live[id] && !node.is_argument() && !(keeps_checks && has_check(node))) continue;
    // A region or a call needs memory for all its results.
    std::fill_n(is_live.begin() + id, 1 + node.count_results(), true);
    for (const int operand : node.operands) is_live[operand] = true;
  }
  return is_live;
}

std::vector<bool> find_varying(const Program& program) {
  const std::vector<Node>& nodes = program.nodes;
  std::vector<bool> varies(nodes.size());
  // Of a blank and the updates that fill it, all vary or none: else each step would copy it.
  std::vector<size_t> origin(nodes.size());
  for (bool is_settled = false; !is_settled;) {
    is_settled = true;
    for (size_t id = 0; id < nodes.size(); ++id) {
      const Node& node = nodes[id];
      origin[id] = node.has_base() ? origin[node.operands[0]] : id;
      varies[id] = varies[id] || node.op == Op::kCarry || node.op == Op::kSliced ||
                   std::ranges::any_of(node.operands, [&](int k) { return varies[k]; });
      if (!varies[id] || varies[origin[id]] || nodes[origin[id]].op != Op::kBlank) continue;
      varies[origin[id]] = true;
      is_settled = false;
    }
  }
  return varies;
}

}  // namespace ranvier::fuse
