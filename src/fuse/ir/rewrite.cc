#include "fuse/ir/rewrite.h"

#include <algorithm>

namespace ranvier::fuse {

Rewriter::Rewriter(const Program& old, std::span<const Rule> rules) : rules_(rules) {
  program_.may_regroup_sums = old.may_regroup_sums;
  const std::vector<bool> is_live = find_live(old, true);
  std::vector<int> uses(old.nodes.size());
  for (const int result : old.results) ++uses[result];
  for (size_t id = 0; id < old.nodes.size(); ++id) {
    for (const int operand : old.nodes[id].operands) uses[operand] += is_live[id] ? 1 : 0;
  }
  std::vector<int> renamed(old.nodes.size());
  for (size_t id = 0; id < old.nodes.size(); ++id) {
    if (!is_live[id]) continue;
    Node node = old.nodes[id];
    for (int& operand : node.operands) operand = renamed[operand];
    renamed[id] = add(std::move(node));
    uses_[renamed[id]] += uses[id];
  }
  for (const int result : old.results) program_.results.push_back(renamed[result]);
}

int Rewriter::add(Node node) {
  node.places = node.places.merged();
  // Each argument and each blank is an array of its own.
  const bool is_computed = node.op > Op::kBlank;
  for (const Rule& rule : is_computed ? rules_ : rules_.first(0)) {
    if (const std::optional<int> id = rule.apply(*this, node)) {
      has_rewritten_ = true;
      return *id;
    }
  }
  const int id = static_cast<int>(program_.nodes.size());
  for (size_t k = 0; k < node.bases(); ++k) is_changed_[node.operands[k]] = true;
  if (is_computed) known_.try_emplace(words_of(node), id);
  varies_.push_back(node.op == Op::kCarry || node.op == Op::kSliced ||
                    std::ranges::any_of(node.operands, [&](int k) { return varies(k); }));
  program_.nodes.push_back(std::move(node));
  uses_.push_back(0);
  is_changed_.push_back(false);
  return id;
}

bool Rewriter::reads_changed(const Node& node) const {
  return std::ranges::any_of(node.operands, [&](int id) { return is_changed(id); });
}

std::optional<int> Rewriter::find_equal(const Node& node) const {
  const auto found = known_.find(words_of(node));
  return found == known_.end() ? std::nullopt : std::optional(found->second);
}

Program rewrite(Program program, std::span<const Rule> rules) {
  for (Node& node : program.nodes) {
    for (Program& region : node.regions) {
      region.may_regroup_sums = program.may_regroup_sums;
      region = rewrite(std::move(region), rules);
    }
  }
  for (bool has_rewritten = true; has_rewritten;) {
    Rewriter sweep(program, rules);
    program = std::move(sweep.program_);
    has_rewritten = sweep.has_rewritten_;
  }
  return program;
}

}  // namespace ranvier::fuse
