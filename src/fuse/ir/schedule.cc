// Sorts values into stages.
//
// Every value first gets the earliest level that its operands allow. Pointwise values then move as
// late as their users allow, which brings them into their users' passes instead of through memory.
// Values of one size and level share a pass, unless that grows long. Nothing is computed twice,
// inlined views aside.
#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {
namespace {

constexpr int kShared = -1;
/// A CPU's pass with more operations is cut into its independent parts. Populations of one model
/// then share their code, and the compiler's time for a function grows faster than its length.
constexpr size_t kLongPass = 160;

/// `user` must not run before the value, and unless `may_fuse`, not in the same level either.
struct Edge {
  int user;
  bool may_fuse;
};

using Edges = std::vector<std::vector<Edge>>;

bool needs_stage(const Value& value) { return value.op > Op::kBlank && !value.is_inlined; }

Stage::Kind kind_of(const Value& value) {
  if (value.op == Op::kReduce) return Stage::Kind::kReduction;
  if (value.op == Op::kScatter) return Stage::Kind::kScatter;
  if (value.op == Op::kCall) return Stage::Kind::kCall;
  if (value.op == Op::kVisit) return Stage::Kind::kVisit;
  if (value.op >= Op::kScan) return Stage::Kind::kRegions;
  if (value.op == Op::kCheck) return Stage::Kind::kCheck;
  return value.op == Op::kProduct ? Stage::Kind::kProduct : Stage::Kind::kPass;
}

int64_t visited_by(const Value& value, const std::vector<Value>& values) {
  if (value.op == Op::kReduce || value.op == Op::kCheck) return values[value.operands[0]].size;
  if (value.op >= Op::kScan) return 0;
  const bool is_partial = value.op == Op::kUpdate || value.op == Op::kScatter;
  return is_partial ? values[value.operands[1]].size : value.size;
}

/// The node whose stage computes a value: for a result, its region's node or its call.
int maker_of(int id, const std::vector<Value>& values) {
  return values[id].op == Op::kResult ? values[id].operands.back() : id;
}

/// All lead to later values: `prepare` lets only a base's last user change it.
Edges find_edges(const std::vector<Value>& values) {
  Edges edges(values.size());
  for (int id = 0; id < std::ssize(values); ++id) {
    if (!needs_stage(values[id])) continue;
    if (values[id].op == Op::kResult) edges[maker_of(id, values)].push_back({id, true});
    for (const Read& read : values[id].reads) {
      const Value& source = values[read.value];
      const bool is_alike = source.varies == values[id].varies;
      edges[read.value].push_back({id, read.is_local && source.is_pointwise() && is_alike});
      const int changer = source.successor < 0 ? -1 : maker_of(source.successor, values);
      if (changer > id) edges[id].push_back({changer, false});
    }
  }
  return edges;
}

/// For each value, the reduction, scatter or product whose stage it belongs to, or kShared.
std::vector<int> find_owners(const std::vector<Value>& values, const Edges& edges) {
  std::vector<int> owners(values.size(), kShared);
  for (int id = static_cast<int>(values.size()) - 1; id >= 0; --id) {
    if (kind_of(values[id]) != Stage::Kind::kPass) {
      owners[id] = maker_of(id, values);
    } else if (!values[id].is_result && !edges[id].empty()) {
      const int owner = owners[edges[id][0].user];
      const auto agrees = [&](Edge edge) { return edge.may_fuse && owners[edge.user] == owner; };
      if (std::ranges::all_of(edges[id], agrees)) owners[id] = owner;
    }
  }
  return owners;
}

std::vector<int> find_levels(const std::vector<Value>& values, const Edges& edges,
                             const std::vector<int>& owners) {
  const int count = static_cast<int>(values.size());
  const auto for_each_user = [&](int id, const auto& visit) {
    if (!needs_stage(values[id])) return;
    for (const Edge& edge : edges[id]) {
      if (values[edge.user].varies != values[id].varies) continue;
      visit(edge.user, edge.may_fuse && owners[edge.user] == owners[id] ? 0 : 1);
    }
  };
  std::vector<int> levels(count);
  for (int id = 0; id < count; ++id) {
    for_each_user(
        id, [&](int user, int gap) { levels[user] = std::max(levels[user], levels[id] + gap); });
  }
  const int deepest = count > 0 ? std::ranges::max(levels) : 0;
  for (int id = count - 1; id >= 0; --id) {
    // A check goes last if it can, so that it draws nothing into a pass of its own.
    const bool is_check = values[id].op == Op::kCheck;
    if (!values[id].is_pointwise() && !is_check) continue;
    int latest = is_check ? deepest + 1 : count + 1;
    for_each_user(id, [&](int user, int gap) { latest = std::min(latest, levels[user] - gap); });
    if (latest <= count) levels[id] = latest;
  }
  return levels;
}

/// Values stay together if one reads the other. So do the readers of a carry or of a product, since
/// only a single pass can overwrite or clear those as it reads them.
std::vector<Stage> independent_parts(const Stage& pass, const std::vector<Value>& values) {
  std::vector<size_t> leaders(pass.values.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](size_t k) {
    while (leaders[k] != k) k = leaders[k] = leaders[leaders[k]];
    return k;
  };
  std::map<int, size_t> holders;
  for (size_t k = 0; k < leaders.size(); ++k) {
    holders[pass.values[k]] = k;
    for (const Read& read : values[pass.values[k]].reads) {
      const Op op = values[read.value].op;
      if (read.is_local && (op == Op::kCarry || op == Op::kProduct)) holders.emplace(read.value, k);
      const auto holder = holders.find(read.value);
      if (holder != holders.end()) leaders[leader_of(holder->second)] = leader_of(k);
    }
  }
  std::map<size_t, Stage> parts;
  for (size_t k = 0; k < leaders.size(); ++k) {
    const Stage empty{pass.kind, pass.varies, pass.level, pass.size};
    parts.try_emplace(leader_of(k), empty).first->second.values.push_back(pass.values[k]);
  }
  std::vector<Stage> list;
  list.reserve(parts.size());
  for (auto& [leader, part] : parts) list.push_back(std::move(part));
  return list;
}

}  // namespace

void schedule(Plan& plan) {
  std::vector<Value>& values = plan.values;
  const Edges edges = find_edges(values);
  const std::vector<int> owners = find_owners(values, edges);
  const std::vector<int> levels = find_levels(values, edges, owners);
  std::map<std::tuple<bool, int, int, int64_t>, Stage> stages;
  for (int id = 0; id < std::ssize(values); ++id) {
    const Value& value = values[id];
    if (!needs_stage(value)) continue;
    const int64_t size = visited_by(value, values);
    Stage& stage = stages[{value.varies, levels[id], owners[id], size}];
    if (value.op != Op::kResult) stage.kind = kind_of(value);
    stage.varies = value.varies;
    stage.level = levels[id];
    stage.size = size;
    stage.values.push_back(id);
  }
  // Levels are numbered anew, without gaps, and those that run once come first.
  std::pair<bool, int> previous{false, -1};
  int level = -1;
  for (auto& [key, stage] : stages) {
    if (previous != std::pair(stage.varies, stage.level)) ++level;
    previous = {stage.varies, stage.level};
    stage.level = level;
    const bool is_cut = plan.backend == Backend::kCpu && stage.kind == Stage::Kind::kPass &&
                        stage.values.size() > kLongPass;
    for (Stage& part : is_cut ? independent_parts(stage, values) : std::vector{stage}) {
      for (const int id : part.values) values[id].stage = static_cast<int>(plan.stages.size());
      plan.stages.push_back(std::move(part));
    }
  }
}

}  // namespace ranvier::fuse
