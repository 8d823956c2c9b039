// Threads that stay with a loop from its first step to its last.
#pragma once

#include <chrono>
#include <utility>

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

  /// Whether all helpers have come.
  bool is_staffed() const;

  /// How long `share` has waited beyond its spins, since this was last called.
  std::chrono::nanoseconds take_stalls() { return std::exchange(stalled_, {}); }

  using Body = void (*)(const void* context, int64_t k, int64_t word);

  /// Runs `body(context, k, word)` for each k below `count`, which is at most one more than the
  /// helpers. As far as possible, each k goes to the same thread every time. For the team's maker
  /// only. `word` travels with the call; a change to the context costs each helper one more cache
  /// miss.
  void share(int64_t count, Body body, const void* context, int64_t word = 0);

 private:
  struct Seat;
  struct Room;

  cpu::Executor& pool_;
  int threads_;
  std::chrono::nanoseconds stalled_{};
  std::shared_ptr<Room> room_;
};

/// `Team::share`. The body must not throw, and `team` may be null.
template <class Body>
void share(Team* team, int64_t count, const Body& body) {
  if (count == 1 || team == nullptr) {
    for (int64_t k = 0; k < count; ++k) body(k);
    return;
  }
  team->share(
      count, [](const void* f, int64_t k, int64_t) { (*static_cast<const Body*>(f))(k); }, &body);
}

/// Share k of `size` elements. Large ones start on a cache line of every array.
inline Span share_of(int64_t size, int64_t count, int64_t k) {
  if (count == 1) return {0, size};
  const int64_t unit = size / count >= 256 ? 64 : 1;
  const auto start = [&](int64_t i) { return i == count ? size : size * i / count / unit * unit; };
  return {start(k), start(k + 1)};
}

}  // namespace ranvier::fuse
