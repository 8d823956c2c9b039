// From a program to values that the scheduler need not second-guess.
#include <algorithm>
#include <utility>

#include "fuse/ir/plan.h"
#include "fuse/ir/rewrite.h"

namespace ranvier::fuse {
namespace {

/// For each live node, the last one that uses it, or past the end for a result. What is computed
/// once and read in the steps is also used to the end, whichever nodes follow its reader.
std::vector<int> last_users(const Program& program, const std::vector<bool>& is_live,
                            const std::vector<bool>& varies) {
  const int count = static_cast<int>(program.nodes.size());
  std::vector<int> last(count, -1);
  for (int id = 0; id < count; ++id) {
    if (!is_live[id]) continue;
    for (const int operand : program.nodes[id].operands) {
      last[operand] = std::max(last[operand], varies[id] && !varies[operand] ? count : id);
    }
  }
  for (const int result : program.results) last[result] = count;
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
    value.is_inlined = value.is_view_like() && !value.is_result && value.successor < 0 &&
                       std::ranges::all_of(value.operands, is_stable);
    for (size_t k = 0; k < value.operands.size(); ++k) {
      Value& operand = values[value.operands[k]];
      if (!value.reads_locally(k) && !operand.is_window()) operand.is_inlined = false;
    }
  }
}

void list_reads(std::vector<Value>& values) {
  for (Value& value : values) {
    if (value.op == Op::kResult) continue;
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

/// Whether a node may change that value in place, if it is its last user.
bool may_change(const Value& base, bool varies) {
  return base.varies == varies && base.op != Op::kConstant && base.op != Op::kSliced;
}

/// For each node, whether it writes the same places of the same base in every step, as a padding
/// does, and is only read afterwards. The rest of that base then need not be written again.
std::vector<bool> find_lasting(const Program& program, const std::vector<bool>& varies) {
  std::vector<bool> lasts(program.nodes.size());
  for (size_t id = 0; id < lasts.size(); ++id) {
    const Node& node = program.nodes[id];
    const std::vector<int>& operands = node.operands;
    const bool stays = (node.op == Op::kUpdate && operands.size() == 2) ||
                       (node.op == Op::kScatter && node.function == 0 && !varies[operands[1]]);
    lasts[id] = stays && !varies[operands[0]] && node.size >= kLeastSwept;
    for (size_t k = 0; k < node.bases(); ++k) lasts[operands[k]] = false;
  }
  for (const int result : program.results) lasts[result] = false;
  return lasts;
}

Plan plan_rewritten(const Program& program, Backend backend, bool is_scan) {
  std::optional<Split> split;
  if (is_scan && backend == Backend::kCpu) split = split_trials(program);
  Plan plan = prepare(split ? rewrite(split->program) : program, backend);
  if (split) plan.trials = split->trials;
  schedule(plan);
  assign_memory(plan);
  if (backend == Backend::kCpu) join_sweeps(plan);
  return plan;
}

}  // namespace

Plan prepare(const Program& program, Backend backend) {
  // A GPU cannot raise an error, and drops the checks.
  const std::vector<bool> is_live = find_live(program, backend == Backend::kCpu);
  const std::vector<bool> varies = find_varying(program);
  const std::vector<int> last_user = last_users(program, is_live, varies);
  const std::vector<bool> lasts = find_lasting(program, varies);
  Plan plan{.backend = backend, .carries = program.carries()};
  std::vector<int> renamed(program.nodes.size());
  for (int id = 0; id < std::ssize(program.nodes); ++id) {
    if (!is_live[id]) continue;
    const std::vector<int>& given = program.nodes[id].operands;
    Node node = program.nodes[id];
    for (int& operand : node.operands) operand = renamed[operand];
    for (size_t k = 0; k < node.bases(); ++k) {
      int& base = node.operands[k];
      const bool is_last_user =
          last_user[given[k]] == id && std::ranges::count(given, given[k]) == 1;
      if (!is_last_user || !may_change(plan.values[base], varies[id])) {
        base = append_copy(plan, base, varies[id] && !(lasts[id] && backend == Backend::kCpu));
      }
    }
    if (node.op == Op::kResult) {
      const Value& source = plan.values[node.operands[0]];
      if (std::cmp_less(node.position, source.bases())) {
        node.operands.insert(node.operands.begin(), source.operands[node.position]);
      }
    }
    renamed[id] = append(plan, node, varies[id]);
    if (node.has_base()) plan.values[node.operands[0]].successor = renamed[id];
    for (const Program& region : node.regions) {
      plan.values.back().plans.push_back(plan_rewritten(region, backend, node.op == Op::kScan));
    }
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
  return plan_rewritten(rewrite(program), backend, true);
}

}  // namespace ranvier::fuse
