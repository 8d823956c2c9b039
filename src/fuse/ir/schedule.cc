// Sorts values into stages.
//
// Every value first gets the earliest level that its operands allow. Pointwise values then move as
// late as their users allow, which brings them into their users' passes instead of through memory.
// Values of one size and level share a pass, unless that grows long. Nothing is computed twice,
// inlined views aside.
//
// That leaves results as early as they can be, and a product in the middle of a step then cuts the
// neurons' work in two. So a CPU also tries to put off all that no product waits for, and takes the
// order that moves fewer bytes.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "fuse/ir/accesses.h"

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

/// Whether an update writes just the places that a view reads, so that one pass can do both.
bool overwrites(const Value& update, const Value& view) {
  return update.op == Op::kUpdate && view.op == Op::kView && view.places == update.places &&
         view.operands[0] == update.operands[0] && view.varies == update.varies &&
         std::ranges::equal(std::span(view.operands).subspan(1),
                            std::span(update.operands).subspan(2));
}

/// Whether a value adds one to an integer carry wherever a bool is set. A CPU does that in a pass
/// of its own, which touches the carry only near the events.
bool counts_events(const Plan& plan, int id) {
  const Value& sum = plan.values[id];
  if (plan.backend != Backend::kCpu || sum.op != Op::kMap || sum.function_name() != "add" ||
      !is_integer(sum.dtype) || sum.size < kLeastSwept) {
    return false;
  }
  const auto position = std::ranges::find(plan.results, id) - plan.results.begin();
  const Value& term = plan.values[sum.operands[1]];
  return position < std::ssize(plan.carries) && plan.carries[position] == sum.operands[0] &&
         term.op == Op::kMap && term.function_name() == "cast" && term.varies && !term.is_result &&
         plan.values[term.operands[0]].dtype == DType::kBool;
}

/// Whether an update adds a push's sums to what it overwrites, as a queue of input does. A CPU does
/// that in a pass of its own too, which touches only what the push has reached.
bool adds_sums(const Plan& plan, const Edges& edges, int id) {
  const std::vector<Value>& values = plan.values;
  if (plan.backend != Backend::kCpu || values[id].op != Op::kUpdate) return false;
  const auto has_users = [&](int k, size_t count) {
    return !values[k].is_result && edges[k].size() == count;
  };
  const Value& sum = values[values[id].operands[1]];
  if (sum.op != Op::kMap || sum.function_name() != "add" || sum.size < kLeastSwept) return false;
  const Value& push = values[sum.operands[1]];
  // The view's second edge is to the update, which must not come before it.
  return overwrites(values[id], values[sum.operands[0]]) && push.op == Op::kProduct &&
         is_sparse(push.product.by_row.reading) && has_users(values[id].operands[1], 1) &&
         has_users(sum.operands[0], 2) && has_users(sum.operands[1], 1);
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
      if (changer > id) edges[id].push_back({changer, overwrites(values[changer], values[id])});
    }
  }
  return edges;
}

/// For each value, the one whose stage it belongs to; or kShared, if it goes into any pass.
/// A small scatter may run once for each block of a sweep, and so takes none.
std::vector<int> find_owners(const Plan& plan, const Edges& edges) {
  const std::vector<Value>& values = plan.values;
  std::vector<int> owners(values.size(), kShared);
  for (int id = static_cast<int>(values.size()) - 1; id >= 0; --id) {
    if (kind_of(values[id]) != Stage::Kind::kPass) {
      owners[id] = maker_of(id, values);
    } else if (counts_events(plan, id) && edges[id].empty() &&
               edges[values[id].operands[0]].size() == 1 &&
               edges[values[id].operands[1]].size() == 1) {
      owners[id] = owners[values[id].operands[1]] = id;
    } else if (adds_sums(plan, edges, id)) {
      const int sum = values[id].operands[1];
      owners[id] = owners[sum] = owners[values[sum].operands[0]] = id;
    } else if (owners[id] == kShared && !values[id].is_result && !edges[id].empty()) {
      const int owner = owners[edges[id][0].user];
      if (owner != kShared && kind_of(values[owner]) == Stage::Kind::kPass) continue;
      if (plan.backend == Backend::kCpu && owner != kShared &&
          is_small_scatter(values[owner], values))
        continue;
      const auto agrees = [&](Edge edge) { return edge.may_fuse && owners[edge.user] == owner; };
      if (std::ranges::all_of(edges[id], agrees)) owners[id] = owner;
    }
  }
  return owners;
}

/// For each value, whether it is small work that waits for no large one, such as finding a queue's
/// row. If a CPU does all that first, the passes that need it can be one with those that do not.
std::vector<bool> find_prelude(const Plan& plan, const Edges& edges) {
  const std::vector<Value>& values = plan.values;
  std::vector<bool> is_prelude(values.size(), true);
  bool has_large = false;
  for (size_t id = 0; id < values.size(); ++id) {
    const Value& value = values[id];
    if (!needs_stage(value) || !value.varies) continue;
    const bool is_large = visited_by(value, values) >= kLeastSwept;
    has_large |= is_large;
    is_prelude[id] = is_prelude[id] && !is_large && kind_of(value) == Stage::Kind::kPass;
    for (const Edge& edge : edges[id])
      is_prelude[edge.user] = is_prelude[edge.user] && is_prelude[id];
  }
  return has_large && plan.backend == Backend::kCpu ? is_prelude : std::vector(values.size(), true);
}

std::vector<int> find_levels(const Plan& plan, const Edges& edges, const std::vector<int>& owners,
                             bool is_late) {
  const std::vector<Value>& values = plan.values;
  const int count = static_cast<int>(values.size());
  const auto for_each_user = [&](int id, const auto& visit) {
    if (!needs_stage(values[id])) return;
    for (const Edge& edge : edges[id]) {
      if (values[edge.user].varies != values[id].varies) continue;
      visit(edge.user, edge.may_fuse && owners[edge.user] == owners[id] ? 0 : 1);
    }
  };
  const std::vector<bool> is_prelude = find_prelude(plan, edges);
  std::vector<int> levels(count);
  const auto delay_users = [&](int id) {
    for_each_user(
        id, [&](int user, int gap) { levels[user] = std::max(levels[user], levels[id] + gap); });
  };
  int start = 0;
  for (const bool is_first : {true, false}) {
    for (int id = 0; id < count; ++id) {
      if (is_prelude[id] != is_first) continue;
      if (!is_first) levels[id] = std::max(levels[id], start);
      if (is_first && needs_stage(values[id]) && values[id].varies)
        start = std::max(start, levels[id] + 1);
      delay_users(id);
    }
  }
  const auto is_swept = [&](int id) {
    return values[id].varies && !is_prelude[id] &&
           (kind_of(values[id]) == Stage::Kind::kPass || is_small_scatter(values[id], values));
  };
  const auto sink = [&](bool all_passes) {
    const int last = (count > 0 ? std::ranges::max(levels) : 0) + 1;
    for (int id = count - 1; id >= 0; --id) {
      // A check goes last if it can, so that it draws nothing into a pass of its own.
      const bool goes_last = values[id].op == Op::kCheck || (all_passes && is_swept(id));
      if (!values[id].is_pointwise() && !goes_last) continue;
      constexpr int kNever = INT32_MAX;
      int latest = !goes_last ? kNever : all_passes ? 2 * last : last;
      for_each_user(id, [&](int user, int gap) { latest = std::min(latest, levels[user] - gap); });
      if (latest != kNever) levels[id] = latest;
    }
  };
  if (is_late) {
    int tail = start;
    for (int id = 0; id < count; ++id) {
      const bool is_heavy = needs_stage(values[id]) && values[id].varies && !is_swept(id);
      if (is_heavy && values[id].op != Op::kCheck) tail = std::max(tail, levels[id] + 1);
    }
    sink(true);
    // What only passes wait for starts together, after the last of the other stages.
    for (int& level : levels) level = std::min(level, tail);
    for (int id = 0; id < count; ++id) delay_users(id);
  }
  sink(false);
  return levels;
}

/// What the large passes of a step load and store, in bytes. Bools count as three, for their
/// packing.
int64_t traffic_of(const std::vector<Value>& values, const std::vector<int>& owners,
                   const std::vector<int>& levels) {
  std::set<std::tuple<int, int, int>> loads;
  std::set<int> stores;
  for (int id = 0; id < std::ssize(values); ++id) {
    const Value& value = values[id];
    if (!needs_stage(value) || !value.varies) continue;
    if (value.is_result && value.is_pointwise()) stores.insert(id);
    for (const Read& read : value.reads) {
      const Value& source = values[read.value];
      const bool is_made = source.is_pointwise() && source.varies;
      if (is_made && levels[read.value] == levels[id] && owners[read.value] == owners[id]) continue;
      if (read.is_local) loads.emplace(read.value, levels[id], owners[id]);
      if (is_made) stores.insert(read.value);
    }
  }
  const auto bytes = [&](int id) {
    const Value& value = values[id];
    return value.size < kLeastSwept ? 0 : value.size * std::max<int64_t>(size_of(value.dtype), 3);
  };
  int64_t total = 0;
  for (const auto& load : loads) total += bytes(std::get<0>(load));
  for (const int id : stores) total += bytes(id);
  return total;
}

std::vector<int> choose_levels(const Plan& plan, const Edges& edges,
                               const std::vector<int>& owners) {
  std::vector<int> early = find_levels(plan, edges, owners, false);
  if (plan.backend != Backend::kCpu) return early;
  std::vector<int> late = find_levels(plan, edges, owners, true);
  return traffic_of(plan.values, owners, late) < traffic_of(plan.values, owners, early) ? late
                                                                                        : early;
}

/// Values stay together if one reads the other. So do the readers of a carry or of a product, since
/// only a single pass can overwrite or clear those as it reads them; and an update with the
/// view that it overwrites.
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
      const int changer = values[read.value].successor;
      if (changer >= 0 && overwrites(values[changer], values[pass.values[k]]))
        holders.emplace(read.value, k);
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

/// The passes in which a CPU runs a stage. Work on bytes alone, such as popping a queue of spikes,
/// gets its own: among floats, it would take a quarter of the elements at a time.
std::vector<Stage> cut_for_cpu(const Stage& stage, const std::vector<Value>& values) {
  if (stage.kind != Stage::Kind::kPass) return {stage};
  if (stage.values.size() > kLongPass) return independent_parts(stage, values);
  if (stage.size < kLeastSwept || stage.changes != Stage::Changes::kAll) return {stage};
  const auto is_narrow = [&](int id) {
    return size_of(values[id].dtype) == 1 && std::ranges::all_of(values[id].reads, [&](auto read) {
             return values[read.value].size == 1 || size_of(values[read.value].dtype) == 1;
           });
  };
  Stage narrow = stage;
  Stage wide = stage;
  for (const Stage& part : independent_parts(stage, values)) {
    std::erase_if((std::ranges::all_of(part.values, is_narrow) ? wide : narrow).values,
                  [&](int id) { return std::ranges::binary_search(part.values, id); });
  }
  if (narrow.values.empty() || wide.values.empty()) return {stage};
  return {narrow, wide};
}

}  // namespace

void schedule(Plan& plan) {
  std::vector<Value>& values = plan.values;
  const Edges edges = find_edges(values);
  const std::vector<int> owners = find_owners(plan, edges);
  const std::vector<int> levels = choose_levels(plan, edges, owners);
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
    if (owners[id] == id && stage.kind == Stage::Kind::kPass) {
      stage.changes = value.op == Op::kUpdate ? Stage::Changes::kAtSums : Stage::Changes::kAtEvents;
    }
  }
  // Levels are numbered anew, without gaps, and those that run once come first.
  std::pair<bool, int> previous{false, -1};
  int level = -1;
  for (auto& [key, stage] : stages) {
    if (previous != std::pair(stage.varies, stage.level)) ++level;
    previous = {stage.varies, stage.level};
    stage.level = level;
    const bool is_cpu = plan.backend == Backend::kCpu;
    for (Stage& part : is_cpu ? cut_for_cpu(stage, values) : std::vector{stage}) {
      for (const int id : part.values) values[id].stage = static_cast<int>(plan.stages.size());
      plan.stages.push_back(std::move(part));
    }
  }
}

}  // namespace ranvier::fuse
