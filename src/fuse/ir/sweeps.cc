// Joins a CPU's stages into sweeps.
//
// A queue's row, a small scatter, a slice or a concatenation each end a pass, although element i
// after them still follows from element i before. Such stages need no barrier between them. A
// thread takes one block of elements through all of them, while it is in the nearest cache.
//
// The stages are put in a new order that keeps every two which touch the same memory as they were.
// All that can run without a sweep goes first, so that each sweep grows as long as it can.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "fuse/ir/accesses.h"

namespace ranvier::fuse {
namespace {

/// A stage that must come after another.
struct Wait {
  size_t stage;
  /// If only elements at the same place of a sweep meet: the waiting stage's position there, less
  /// the other's.
  std::optional<int64_t> distance;
};

std::optional<int64_t> distance_between(const Touch& before, const Touch& after) {
  const bool is_alike = before.row == after.row && before.element_bytes == after.element_bytes;
  if (!is_alike || !before.offset || !after.offset) return {};
  return *after.offset - *before.offset;
}

class Joiner {
 public:
  explicit Joiner(Plan& plan) : plan_(plan), stages_(plan.stages), facts_(stages_.size()) {
    // Temporaries may hold one piece of memory in turn.
    std::map<std::pair<bool, int64_t>, std::vector<std::pair<size_t, Touch>>> by_memory;
    for (size_t k = 0; k < stages_.size(); ++k) {
      if (!stages_[k].varies) continue;
      facts_[k].touches = touches_of(plan, stages_[k]);
      facts_[k].extent = extent_of(plan, stages_[k]);
      for (const Touch& touch : facts_[k].touches) {
        const Slot& slot = plan.slots[touch.slot];
        const bool is_leased = slot.kind == Slot::Kind::kTemporary;
        by_memory[{is_leased, is_leased ? slot.offset : touch.slot}].emplace_back(k, touch);
        ++touch_counts_[touch.slot];
      }
    }
    for (const auto& [memory, touches] : by_memory) add_waits(touches);
  }

  void run() {
    for (size_t k = 0; k < stages_.size(); ++k) {
      if (is_heavy(k)) heavy_levels_.insert(stages_[k].level);
      if (!stages_[k].varies) {
        levels_ = ordered_.emplace_back(stages_[k]).level + 1;
      } else if (facts_[k].waiting == 0) {
        ready_.insert(k);
      }
    }
    while (!ready_.empty()) {
      const auto alone = std::ranges::find_if(ready_, [&](size_t k) { return !can_start(k); });
      add_sweep(alone == ready_.end() ? *ready_.begin() : *alone);
    }
    for (int k = 0; k < std::ssize(ordered_); ++k) {
      for (const int id : ordered_[k].values) plan_.values[id].stage = k;
    }
    plan_.stages = std::move(ordered_);
  }

 private:
  struct Facts {
    std::vector<Touch> touches;
    int64_t extent = 0;
    std::vector<Wait> waits;
    std::vector<size_t> waiters;
    size_t waiting = 0;
  };

  void add_waits(const std::vector<std::pair<size_t, Touch>>& touches) {
    for (size_t w = 0; w < touches.size(); ++w) {
      for (size_t k = 0; touches[w].second.writes && k < touches.size(); ++k) {
        const auto& [first, before] = touches[std::min(w, k)];
        const auto& [second, after] = touches[std::max(w, k)];
        if (first == second || (k < w && before.writes)) continue;
        facts_[second].waits.push_back({first, distance_between(before, after)});
        facts_[first].waiters.push_back(second);
        ++facts_[second].waiting;
      }
    }
  }

  bool is_heavy(size_t k) const {
    return stages_[k].varies && facts_[k].extent == 0 && stages_[k].kind != Stage::Kind::kCheck &&
           stages_[k].kind != Stage::Kind::kPass;
  }

  /// A pass that the scheduler has put after a product stays there, near the others that are.
  bool is_due(size_t k) const {
    return heavy_levels_.empty() || stages_[k].level <= *heavy_levels_.begin();
  }

  bool can_start(size_t k) const {
    return stages_[k].kind == Stage::Kind::kPass && facts_[k].extent >= kLeastSwept;
  }

  /// A stage that touches nothing of the sweep joins only one of its own size. One that waits for a
  /// scatter of the sweep joins even if it is not due: the scatter may have put it after a product.
  std::optional<int64_t> position_in(const std::map<size_t, int64_t>& members, size_t k) const {
    const auto is_scatter_here = [&](const Wait& wait) {
      return members.contains(wait.stage) && stages_[wait.stage].kind == Stage::Kind::kScatter;
    };
    const bool may_run = is_due(k) || std::ranges::any_of(facts_[k].waits, is_scatter_here);
    if (facts_[k].extent == 0 || !may_run) return {};
    std::optional<int64_t> position;
    for (const Wait& wait : facts_[k].waits) {
      const auto member = members.find(wait.stage);
      if (member == members.end()) continue;
      if (!wait.distance) return {};
      const int64_t own = member->second + *wait.distance;
      if (std::exchange(position, own).value_or(own) != own) return {};
    }
    const auto [first, start] = *members.begin();
    const bool is_alike = can_start(k) && facts_[k].extent == facts_[first].extent;
    return position || !is_alike ? position : start;
  }

  void add_sweep(size_t first) {
    std::map<size_t, int64_t> members{{first, 0}};
    take(first);
    for (auto next = ready_.begin(); can_start(first) && next != ready_.end();) {
      const size_t k = *next;
      if (const std::optional<int64_t> position = position_in(members, k)) {
        members[k] = *position;
        take(k);
      }
      next = ready_.upper_bound(k);
    }
    // A level ends where a stage waits for one of it.
    const auto is_in_level = [&](const Wait& wait) { return level_.contains(wait.stage); };
    const bool needs_barrier = std::ranges::any_of(members, [&](const auto& member) {
      return std::ranges::any_of(facts_[member.first].waits, is_in_level);
    });
    if (needs_barrier) level_.clear();
    levels_ += needs_barrier ? 1 : 0;
    const size_t start = ordered_.size();
    const int64_t lowest = std::ranges::min(members | std::views::values);
    for (const auto& [k, position] : members) {
      Stage& stage = ordered_.emplace_back(stages_[k]);
      stage.position = position - lowest;
      stage.continues = ordered_.size() > start + 1;
      stage.level = levels_;
      level_.insert(k);
    }
    if (members.size() > 1) ordered_[start].passing = find_passing(members, lowest);
  }

  void take(size_t k) {
    ready_.erase(k);
    if (is_heavy(k)) heavy_levels_.erase(heavy_levels_.find(stages_[k].level));
    for (const size_t waiter : facts_[k].waiters) {
      if (--facts_[waiter].waiting == 0) ready_.insert(waiter);
    }
  }

  std::vector<Passing> find_passing(const std::map<size_t, int64_t>& members,
                                    int64_t lowest) const {
    std::map<int, std::vector<Passing>> by_slot;
    for (const auto& [k, position] : members) {
      for (const Touch& touch : facts_[k].touches) {
        if (!touch.offset || touch.row != 0) continue;
        by_slot[touch.slot].push_back(
            {touch.slot, position - lowest - *touch.offset, touch.element_bytes});
      }
    }
    std::vector<Passing> passing;
    for (const auto& [slot, touches] : by_slot) {
      const auto is_made_here = [&](const auto& member) {
        return std::ranges::any_of(stages_[member.first].values, [&](int id) {
          const Value& value = plan_.values[id];
          return value.slot == slot && plan_.values[plan_.origin_of(id)].varies;
        });
      };
      const auto is_elsewhere = [&](const Passing& x) { return x.position != touches[0].position; };
      if (plan_.slots[slot].kind == Slot::Kind::kTemporary &&
          touches.size() == touch_counts_.at(slot) && std::ranges::any_of(members, is_made_here) &&
          std::ranges::none_of(touches, is_elsewhere)) {
        passing.push_back(touches[0]);
      }
    }
    return passing;
  }

  Plan& plan_;
  const std::vector<Stage>& stages_;
  std::vector<Facts> facts_;
  std::map<int, size_t> touch_counts_;
  std::set<size_t> ready_, level_;
  std::multiset<int> heavy_levels_;  // Of those that have yet to be taken.
  std::vector<Stage> ordered_;
  int levels_ = 0;
};

}  // namespace

void join_sweeps(Plan& plan) {
  const auto is_large = [](const Stage& stage) {
    return stage.varies && stage.kind == Stage::Kind::kPass && stage.size >= kLeastSwept;
  };
  if (std::ranges::any_of(plan.stages, is_large)) Joiner(plan).run();
}

}  // namespace ranvier::fuse
