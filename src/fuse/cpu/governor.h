// Decides, while a loop runs, whether its steps are shared among threads.
//
// Handing work to another core takes from 0.1 to 1 us, depending on where the system has put the
// threads, and far longer when the machine is busy. A step of a few microseconds may gain or lose
// by it. So the loop keeps to one way for a while, tries the other, and takes the faster.
//
// A long step is shared from the start. It tries to do without only after its threads have kept it
// waiting, as they do when other processes take their cores.
#pragma once

#include <algorithm>
#include <chrono>

#include "fuse/cpu/tuning.h"

namespace ranvier::fuse {

class Governor {
 public:
  using Time = std::chrono::nanoseconds;

  explicit Governor(bool is_heavy = false)
      : is_heavy_(is_heavy), pace_(is_heavy ? kHeavyPace : kLightPace), is_shared_(is_heavy) {}

  /// Takes the time after every kGovernedSteps steps, and returns whether the next are shared.
  /// `is_staffed` says whether the threads that were asked for have come, and `stalled` how long
  /// the steps have waited for them without spinning.
  bool shares_after(Time now, bool is_staffed, Time stalled = {}) {
    if (batches_ < 0) {
      // Steps are not timed while the threads wake and the state moves between their caches.
      if (!is_shared_ || is_staffed || now - start_ > kLongestWake) restart(now, 0);
      return is_shared_;
    }
    ++batches_;
    stalled_ += stalled;
    if (now - start_ < (is_trial_ ? pace_.trial : term_)) return is_shared_;
    if (is_heavy_ && is_shared_ && !is_trial_ && 5 * stalled_ < now - start_) {
      restart(now, 0);
      return true;
    }
    // Sharing takes more cores, so it must be a tenth faster.
    const Time cost = (now - start_) / batches_ * (is_shared_ ? 10 : 9);
    const bool stays = is_trial_ && cost < cost_to_beat_;
    if (is_trial_)
      term_ = stays ? pace_.shortest_term
                    : std::clamp<Time>(4 * term_, pace_.trial, pace_.longest_term);
    cost_to_beat_ = cost;
    is_trial_ = !is_trial_;
    if (!stays) is_shared_ = !is_shared_;
    restart(now, stays ? 0 : -1);
    return is_shared_;
  }

 private:
  void restart(Time now, int64_t batches) {
    start_ = now;
    batches_ = batches;
    stalled_ = {};
  }

  bool is_heavy_;
  Pace pace_;
  bool is_shared_;
  bool is_trial_ = false;
  Time term_ = pace_.trial;
  Time stalled_{};
  Time cost_to_beat_{};
  Time start_{};
  int64_t batches_ = -1;
};

}  // namespace ranvier::fuse
