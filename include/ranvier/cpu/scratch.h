// What a kernel borrows from its caller: memory and threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "ranvier/core/portability.h"
#include "ranvier/cpu/executor.h"
#include "ranvier/cpu/tuning.h"
#include "ranvier/error.h"

namespace ranvier::cpu::detail {

inline constexpr size_t kCacheLine = 64;

/// What `Resources::take<T>(count)` may use up.
template <class T>
size_t bytes_for(int64_t count) {
  return static_cast<size_t>(count) * sizeof(T) + kCacheLine;
}

/// For estimates of work, which need not be exact but must not overflow.
inline int64_t capped_product(int64_t a, int64_t b) {
  constexpr int64_t kCap = int64_t{1} << 60;
  return b > 0 && a > kCap / b ? kCap : a * b;
}

struct Resources {
  std::span<std::byte> scratch;
  Executor* executor = nullptr;

  /// Uninitialised memory that starts on a cache line.
  template <class T>
  T* take(int64_t count) {
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    void* start = scratch.data();
    size_t space = scratch.size();
    if (std::align(kCacheLine, bytes, start, space) == nullptr) {
      throw InvalidArgument("product: too little scratch memory; pass `scratch_bytes` of it.");
    }
    scratch = scratch.last(space - bytes);
    return static_cast<T*>(start);
  }

  /// The executor, if `work` is enough for two tasks of `grain`.
  Executor* executor_for(int64_t work, int64_t grain) const {
    return work >= 2 * grain ? executor : nullptr;
  }

  /// Calls `body(begin, end)` on ranges that cover `count` items, each a task of about `grain` out
  /// of `work`. For work whose result does not depend on where it is cut.
  template <class Body>
  void for_ranges(int64_t count, int64_t work, int64_t grain, const Body& body) const {
    const int64_t most = executor == nullptr ? 1 : std::clamp<int64_t>(work / grain, 1, kMaxTasks);
    const int64_t tasks = std::min(count, most);
    parallel_for(executor, tasks,
                 [&](int64_t task) { body(count * task / tasks, count * (task + 1) / tasks); });
  }
};

}  // namespace ranvier::cpu::detail
