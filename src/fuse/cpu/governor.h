// Decides, while a small network runs, whether its steps are shared among threads.
//
// Handing work to another core takes from 0.1 to 1 us, depending on where the system has put the
// threads, and far longer when the machine is busy. A step of a few microseconds may gain or lose
// by it. So the loop keeps to one way for a while, tries the other, and takes the faster.
#pragma once

#include <algorithm>
#include <chrono>

#include "fuse/cpu/tuning.h"

namespace ranvier::fuse {

class Governor {
 public:
  using Time = std::chrono::nanoseconds;

  /// Takes the time after every kGovernedSteps steps, and returns whether the next are shared.
  /// `is_staffed` says whether the threads that were asked for have come.
  bool shares_after(Time now, bool is_staffed) {
    if (batches_ < 0) {
      // Steps are not timed while the threads wake and the state moves between their caches.
      if (!is_shared_ || is_staffed || now - start_ > kLongestWake) restart(now, 0);
      return is_shared_;
    }
    ++batches_;
    if (now - start_ < (is_trial_ ? kTrial : term_)) return is_shared_;
    // Sharing must earn the cores that it takes.
    const Time cost = (now - start_) / batches_ * (is_shared_ ? 10 : 9);
    const bool stays = is_trial_ && cost < cost_to_beat_;
    if (is_trial_)
      term_ = stays ? kShortestTerm : std::clamp<Time>(4 * term_, kTrial, kLongestTerm);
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
  }

  bool is_shared_ = false;
  bool is_trial_ = false;
  Time term_ = kTrial;
  Time cost_to_beat_{};
  Time start_{};
  int64_t batches_ = -1;
};

}  // namespace ranvier::fuse
