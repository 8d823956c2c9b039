// The threads of one run of a loop, which its inner loops and branches share.
#pragma once

#include <atomic>
#include <cmath>
#include <memory>

#include "fuse/cpu/governor.h"
#include "fuse/cpu/pages.h"
#include "fuse/cpu/team.h"
#include "fuse/cpu/tuning.h"
#include "ranvier/error.h"

namespace ranvier::fuse {

/// Lets a loop be stopped between two steps, by an Error of the kind "Interrupted".
struct Stop {
  /// A signal handler may set it.
  const std::atomic<bool>* is_asked = nullptr;
  /// Called after each step while the flag is set.
  bool (*is_granted)() = nullptr;
};

class Threads {
 public:
  /// `pool` may be null.
  Threads(cpu::Executor* pool, Stop stop) : pool_(pool), stop_(stop) {}

  Stop stop() const { return stop_; }
  Pager& pager() { return pager_; }

  /// Into how many shares a stage of `count` pieces and that much work is cut. Call it for all
  /// stages before `start`.
  int64_t plan_shares(int64_t count, int64_t work, bool is_repeated);

  void start() {
    const bool is_heavy = most_work_ >= kSurelySharedOperations;
    governor_ = Governor(is_heavy);
    use_team(size_ > 1 && is_heavy);
  }

  /// Stops if that is asked for, and lets the loop try whether its team pays.
  void end_step() {
    if (stop_.is_asked != nullptr && *stop_.is_asked && stop_.is_granted()) {
      throw Error("Interrupted", "fused_scan: the loop was interrupted, and has no result.");
    }
    pager_.end_step();
    if (size_ == 1 || ++steps_ % kGovernedSteps != 0) return;
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    use_team(governor_.shares_after(now, team_ && team_->is_staffed(),
                                    team_ ? team_->take_stalls() : 0us));
  }

  /// Null while the caller works alone.
  Team* team() const { return team_.get(); }
  cpu::Executor* executor() const { return team_ ? team_.get() : pool_; }

 private:
  void use_team(bool is_wanted) {
    if (is_wanted == (team_ != nullptr)) return;
    team_ = is_wanted ? std::make_unique<Team>(*pool_, size_ - 1) : nullptr;
  }

  cpu::Executor* pool_;
  Stop stop_;
  int size_ = 1;
  int64_t most_work_ = 0;
  int64_t steps_ = 0;
  Governor governor_;
  Pager pager_;
  std::unique_ptr<Team> team_;
};

inline int64_t Threads::plan_shares(int64_t count, int64_t work, bool is_repeated) {
  if (pool_ == nullptr) return 1;
  const auto best = static_cast<int64_t>(std::sqrt(work / kShareOperations));
  const int64_t shares = std::max<int64_t>(1, std::min<int64_t>({best, count, pool_->threads()}));
  size_ = std::max(size_, static_cast<int>(shares));
  if (is_repeated && shares > 1) most_work_ = std::max(most_work_, work);
  return shares;
}

}  // namespace ranvier::fuse
