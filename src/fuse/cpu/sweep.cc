#include "fuse/cpu/sweep.h"

#include <cstdio>
#include <set>

#include "fuse/ir/accesses.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::fuse {

void report_nan(const std::exception& error) {
  static std::atomic_flag is_reported;
  if (is_reported.test_and_set()) return;
  std::fprintf(stderr, "Ranvier: a shard's fused product is NaN, because %s\n", error.what());
}

Sweep::Sweep(const Code& code, size_t first, const std::vector<void*>& slots, Threads& threads)
    : plan_(*code.plan), head_(code.plan->stages[first]), first_(first), slots_(slots) {
  const Plan& plan = plan_;
  int64_t work = 0;
  for (size_t k = first; k == first || (k < plan.stages.size() && plan.stages[k].continues); ++k) {
    const Stage& stage = plan.stages[k];
    const int64_t count =
        stage.kind == Stage::Kind::kPass ? stage.size : plan.values[stage.purpose()].size;
    members_.push_back({code.stages[k].function,
                        code.stages[k].numbers.data(),
                        {stage.position, stage.position + count}});
    size_ = std::max(size_, stage.position + count);
    work += stage.size * kLoadAndStoreOperations;
    for (const int id : stage.values) work += stage.size * plan.values[id].operations();
  }
  block_ = members_.size() > 1 ? swept_elements() : kBlockElements;
  if (head_.kind != Stage::Kind::kScatter) shares_ = threads.plan_shares(size_, work, head_.varies);
}

bool Sweep::is_repeated_pass() const { return head_.kind == Stage::Kind::kPass && head_.varies; }

void Sweep::cut_into(int64_t shares) {
  shares_ = shares;
  if (!head_.passing.empty()) make_locals();
}

void Sweep::make_locals() {
  std::set<int> used;
  for (size_t k = first_; k < first_ + members_.size(); ++k) {
    for (const Touch& touch : touches_of(plan_, plan_.stages[k])) used.insert(touch.slot);
  }
  used_slots_.assign(used.begin(), used.end());
  int64_t bytes = 0;
  for (const Passing& array : head_.passing) bytes += array.element_bytes * block_;
  for (int64_t k = 0; k < shares_; ++k) {
    locals_.push_back({std::make_unique_for_overwrite<void*[]>(*used.rbegin() + 1),
                       std::make_unique_for_overwrite<Line[]>(bytes / sizeof(Line))});
  }
}

std::vector<Span> Sweep::shares_of(size_t stage) const {
  std::vector<Span> spans(shares_);
  for (int64_t k = 0; k < shares_; ++k) {
    spans[k] = members_[stage - first_].own(share_of(size_, shares_, k));
  }
  return spans;
}

void Sweep::add_tally(size_t stage, const TallyPush& tally, bool fails_as_nan) {
  members_[stage - first_].counters.push_back({&tally, fails_as_nan});
}

void Sweep::add_listener(size_t stage, Listener listener) {
  members_[stage - first_].listeners.push_back(listener);
}

void Sweep::add_sums(size_t stage, const SparseSums& sums, int slot) {
  if (locals_.empty()) make_locals();
  const std::vector<Line> zeros(block_ * sums.element_bytes() / sizeof(Line));
  const bool are_only_added = plan_.stages[stage].changes == Stage::Changes::kAtSums;
  members_[stage - first_].sums.push_back(
      {&sums, slot, are_only_added, std::vector(shares_, zeros)});
}

int64_t Sweep::events(int64_t turn) const {
  int64_t sum = 0;
  for (const Member& member : members_) {
    for (const Counter& counter : member.counters) sum += counter.tally->events(turn);
  }
  return sum;
}

void Sweep::run(int64_t turn, Team* team, bool is_counted) const {
  if (shares_ == 1 || team == nullptr) {
    if (!is_counted) count_all(turn);
    for (int64_t k = 0; k < shares_; ++k) run_share(turn % 2 == 1 ? shares_ - 1 - k : k, turn);
  } else {
    const Team::Body body = [](const void* context, int64_t index, int64_t word) {
      const auto& sweep = *static_cast<const Sweep*>(context);
      if (word % 2 == 0) sweep.count_events(index, sweep.shares_, word / 2);
      sweep.run_share(index, word / 2);
    };
    team->share(shares_, body, this, 2 * turn + (is_counted ? 1 : 0));
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Sweep::count_events(int64_t index, int64_t shares, int64_t turn) const {
  for (const Member& member : members_) {
    for (const Counter& counter : member.counters) {
      try {
        counter.tally->count(turn, member.own(share_of(size_, shares, index)), index);
      } catch (const std::exception& error) {
        // Every share meets the same errors.
        if (index != 0 || failure_) continue;
        counter.fails_as_nan ? report_nan(error) : void(failure_ = std::current_exception());
      }
    }
  }
}

void Sweep::run_share(int64_t index, int64_t turn) const {
  const Span share = share_of(size_, shares_, index);
  if (head_.kind != Stage::Kind::kPass) {
    return members_[0].function(slots_.data(), members_[0].numbers, share.begin, share.end);
  }
  for (const int slot : used_slots_) locals_[index].slots[slot] = slots_[slot];
  const int64_t blocks = ceil_div(share.size(), block_);
  for (int64_t k = 0; k < blocks; ++k) {
    const int64_t first = share.begin + (turn % 2 == 1 ? blocks - 1 - k : k) * block_;
    run_block({first, std::min(first + block_, share.end)}, index, turn, k == 0);
  }
}

void Sweep::run_block(Span block, int64_t index, int64_t turn, bool is_first) const {
  // Points a slot to where its array would start, if `elements` were those from `first` on.
  const auto redirect = [&](int slot, const Line* elements, int64_t first, int64_t bytes) {
    const uintptr_t start = cpu::detail::address_of(elements, -first, bytes);
    locals_[index].slots[slot] =
        reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
  };
  void* const* slots = locals_.empty() ? slots_.data() : locals_[index].slots.get();
  size_t lines = 0;
  for (const auto& [slot, position, bytes] : head_.passing) {
    redirect(slot, &locals_[index].blocks[lines], block.begin - position, bytes);
    lines += block_ * bytes / sizeof(Line);
  }
  for (const Member& member : members_) {
    const Span own = member.own(block);
    const auto run = [&](Span span) {
      member.function(slots, member.numbers, span.begin, span.end);
    };
    bool is_done = own.size() == 0;
    for (const Sums& sums : member.sums) {
      if (is_done || !sums.marks->is_marked()) continue;
      auto* const memory = static_cast<std::byte*>(slots_[sums.slot]);
      if (sums.are_only_added) {
        sums.marks->take_marked(memory, own, run);
        is_done = true;
      } else {
        Line* const zeros = sums.blocks[index].data();
        sums.marks->move(memory, own, reinterpret_cast<std::byte*>(zeros));
        redirect(sums.slot, zeros, own.begin, sums.marks->element_bytes());
      }
    }
    if (!is_done) run(own);
    for (const Listener& listener : member.listeners) {
      listener.lists->list(turn + listener.steps_ahead,
                           static_cast<const uint8_t*>(slots[listener.slot]), own, index, is_first);
    }
  }
}

}  // namespace ranvier::fuse
