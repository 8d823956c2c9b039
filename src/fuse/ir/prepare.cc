// From a program to values that the scheduler need not second-guess.
#include <algorithm>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {
namespace {

bool is_window(const Node& node) {
  return node.op == Op::kView && node.operands.size() == 1 && node.places.is_contiguous();
}

bool is_broadcast_scalar(const Node& node) {
  return node.op == Op::kView && node.operands.size() == 1 &&
         node.places.lowest() == node.places.highest();
}

/// Merges axes and reads through simple views. Bypassed nodes stay, with no users.
Program simplify(Program program) {
  std::vector<Node>& nodes = program.nodes;
  std::vector<int> stand_in(nodes.size());
  for (int id = 0; id < std::ssize(nodes); ++id) {
    Node& node = nodes[id];
    stand_in[id] = id;
    for (int& operand : node.operands) operand = stand_in[operand];
    node.places = node.places.merged();
    if (node.op != Op::kView) continue;
    const Node& source = nodes[node.operands[0]];
    if (is_broadcast_scalar(source)) {
      node.places = Places{source.places.offset, {{node.size, 0}}}.merged();
      node.operands = source.operands;
    } else if (is_window(source) && node.operands.size() == 1) {
      node.places.offset += source.places.offset;
      node.operands = source.operands;
    }
    if (is_window(node) && node.size == nodes[node.operands[0]].size) {
      stand_in[id] = node.operands[0];
    }
  }
  for (int& result : program.results) result = stand_in[result];
  return program;
}

/// For each node, the last live one that uses it: -1 for none, and past the end for a result or
/// a check. A GPU cannot raise an error, and drops the checks.
std::vector<int> last_users(const Program& program, Backend backend) {
  const int count = static_cast<int>(program.nodes.size());
  std::vector<int> last(count, -1);
  for (const int result : program.results) last[result] = count;
  for (int id = count - 1; id >= 0; --id) {
    if (program.nodes[id].op == Op::kCheck && backend == Backend::kCpu) last[id] = count;
    if (last[id] < 0) continue;
    for (const int operand : program.nodes[id].operands)
      last[operand] = std::max(last[operand], id);
  }
  return last;
}

int append(Plan& plan, const Node& node, bool varies) {
  Value& value = plan.values.emplace_back();
  static_cast<Node&>(value) = node;
  value.varies = varies;
  return static_cast<int>(plan.values.size()) - 1;
}

int append_copy(Plan& plan, int source, bool varies) {
  const Node& node = plan.values[source];
  return append(plan, {Op::kMap, node.dtype, node.size, {source}}, varies);
}

void add_results(Plan& plan, const std::vector<int>& results) {
  for (int id : results) {
    const Value& value = plan.values[id];
    const size_t position = plan.results.size();
    const int own_carry = position < plan.carries.size() ? plan.carries[position] : -1;
    const int origin = plan.origin_of(id);
    const bool is_elsewhere = plan.values[origin].is_argument() && origin != own_carry;
    if (!value.varies || value.is_result || value.op <= Op::kBlank || is_elsewhere) {
      id = append_copy(plan, id, true);
    }
    plan.values[id].is_result = true;
    plan.results.push_back(id);
  }
}

/// A view is inlined unless it must have memory, or its source is changed in place, perhaps before
/// the view's users run.
void choose_inlined(std::vector<Value>& values) {
  for (Value& value : values) {
    const auto is_stable = [&](int operand) { return values[operand].successor < 0; };
    value.is_inlined = (value.op == Op::kIota || value.op == Op::kView) && !value.is_result &&
                       value.successor < 0 && std::ranges::all_of(value.operands, is_stable);
    for (size_t k = 0; k < value.operands.size(); ++k) {
      Value& operand = values[value.operands[k]];
      if (!value.reads_locally(k) && !is_window(operand)) operand.is_inlined = false;
    }
  }
}

void list_reads(std::vector<Value>& values) {
  for (Value& value : values) {
    for (size_t k = 0; k < value.operands.size(); ++k) {
      const Value& operand = values[value.operands[k]];
      if (operand.is_inlined) {
        value.reads.insert(value.reads.end(), operand.reads.begin(), operand.reads.end());
      } else {
        value.reads.push_back({value.operands[k], value.reads_locally(k)});
      }
    }
  }
}

}  // namespace

Plan prepare(const Program& given, Backend backend) {
  const Program program = simplify(given);
  const std::vector<int> last_user = last_users(program, backend);
  Plan plan{.backend = backend, .carries = program.carries()};
  std::vector<int> renamed(program.nodes.size());
  for (int id = 0; id < std::ssize(program.nodes); ++id) {
    Node node = program.nodes[id];
    if (last_user[id] < 0 && !node.is_argument()) continue;
    const bool is_last_user = node.has_base() && last_user[node.operands[0]] == id &&
                              std::ranges::count(node.operands, node.operands[0]) == 1;
    bool varies = node.op == Op::kCarry || node.op == Op::kSliced || node.op == Op::kBlank;
    for (int& operand : node.operands) {
      operand = renamed[operand];
      varies |= plan.values[operand].varies;
    }
    if (node.has_base()) {
      int& base = node.operands[0];
      if (!is_last_user || !plan.values[base].varies || plan.values[base].op == Op::kSliced) {
        base = append_copy(plan, base, varies);
      }
      plan.values[base].successor = static_cast<int>(plan.values.size());
    }
    renamed[id] = append(plan, node, varies);
  }
  std::vector<int> results = program.results;
  for (int& result : results) result = renamed[result];
  add_results(plan, results);
  choose_inlined(plan.values);
  list_reads(plan.values);
  return plan;
}

std::vector<int> sole_updates(const Plan& plan, size_t position) {
  const int carry = plan.carries[position];
  if (plan.origin_of(plan.results[position]) != carry) return {};
  std::vector<int> updates;
  for (int id = plan.values[carry].successor; id >= 0; id = plan.values[id].successor) {
    const Value& value = plan.values[id];
    if (value.op != Op::kProduct || value.product.primitive != Primitive::kPerSynapse) return {};
    updates.push_back(id);
  }
  return updates;
}

Plan make_plan(const Program& program, Backend backend) {
  check_program(program);
  Plan plan = prepare(program, backend);
  schedule(plan);
  assign_memory(plan);
  return plan;
}

}  // namespace ranvier::fuse
