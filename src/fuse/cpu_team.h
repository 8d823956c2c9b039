// Threads that stay with a loop from its first step to its last.
#pragma once

#include "ranvier/core/connectivity.h"
#include "ranvier/cpu/executor.h"

namespace ranvier::fuse {

/// Borrows threads of a pool and keeps them spinning, since waking one takes longer than many
/// steps. Nothing waits for a thread to arrive, nor for one to begin a task. Helpers adopt the
/// rounding and flushing of the thread that makes the team.
class Team final : public cpu::Executor {
 public:
  Team(cpu::Executor& pool, int helpers);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() override;

  int threads() const override { return threads_; }
  /// Goes to the pool if no helper is free.
  void schedule(void (*task)(void*), void* data) noexcept override;

  /// Runs `body(context, k)` for each k below `count`, which is at most one more than the helpers.
  /// As far as possible, each k goes to the same thread every time. For the team's maker only.
  void share(int64_t count, void (*body)(const void*, int64_t), const void* context);

 private:
  struct Seat;
  struct Room;

  cpu::Executor& pool_;
  int threads_;
  std::shared_ptr<Room> room_;
};

/// `Team::share`. The body must not throw, and `team` may be null for one share.
template <class Body>
void share(Team* team, int64_t count, const Body& body) {
  if (count == 1) return body(0);
  team->share(count, [](const void* f, int64_t k) { (*static_cast<const Body*>(f))(k); }, &body);
}

/// Share k of `size` elements. Large ones start on a cache line of every array.
inline Span share_of(int64_t size, int64_t count, int64_t k) {
  if (count == 1) return {0, size};
  const int64_t unit = size / count >= 256 ? 64 : 1;
  const auto start = [&](int64_t i) { return i == count ? size : size * i / count / unit * unit; };
  return {start(k), start(k + 1)};
}

}  // namespace ranvier::fuse
