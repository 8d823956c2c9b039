// Asks the system for huge pages. They change no result, and a system without them ignores this.
#pragma once

#include <sys/mman.h>

#include <chrono>
#include <map>
#include <memory>

#include "fuse/cpu/tuning.h"

namespace ranvier::fuse {

inline constexpr size_t kHugePage = 2 << 20;

/// Below two huge pages nothing is asked, as in NumPy.
inline void advise_on_huge_pages(const void* array, size_t bytes, int advice) {
  void* start = const_cast<void*>(array);
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes - bytes % kHugePage, advice);
  }
}

/// For new memory, where a fault for each small page takes longer than a small network's step.
inline void ask_for_huge_pages(const void* array, size_t bytes) {
  advise_on_huge_pages(array, bytes, MADV_HUGEPAGE);
}

/// Moves arrays that are in use to huge pages, so that scattered reads of them hit the TLB. That
/// takes as long as a copy, so each waits until the loop has run for several times as long.
class Pager {
 public:
  void add(const void* array, size_t bytes) {
    if (bytes >= 2 * kHugePage) waiting_.emplace(bytes, array);
  }

  void end_step() {
    if (waiting_.empty() || ++steps_ % kGovernedSteps != 0) return;
    const auto [bytes, array] = *waiting_.begin();
    if (Clock::now() - start_ < kWaitForEachMegabyte * (bytes >> 20)) return;
    constexpr int kCollapse = 25;  // MADV_COLLAPSE, which the headers before Linux 6.1 lack.
    advise_on_huge_pages(array, bytes, kCollapse);
    waiting_.erase(waiting_.begin());
    start_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::multimap<size_t, const void*> waiting_;
  Clock::time_point start_ = Clock::now();
  int64_t steps_ = 0;
};

}  // namespace ranvier::fuse
