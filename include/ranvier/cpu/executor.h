// Threads for the CPU kernels. The caller lends them; Ranvier starts none by itself.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

namespace ranvier::cpu {

/// A pool of threads, such as XLA's or `ThreadPool`.
class Executor {
 public:
  virtual ~Executor() = default;

  /// How many threads may usefully work at once, the caller's included.
  virtual int threads() const = 0;

  /// Has `task(data)` run exactly once: on any thread, at any time, perhaps long after the call.
  virtual void schedule(void (*task)(void*), void* data) noexcept = 0;
};

namespace detail {

/// One parallel loop. Whoever arrives claims the next index, so the caller can finish alone and
/// waits only for bodies that are already running. A helper that arrives after the end touches
/// nothing but this object, which is not used again until all its owners have left.
struct alignas(64) Loop {
  std::atomic<int64_t> owners{0};
  int64_t count = 0;
  void (*call)(const void* body, int64_t index) = nullptr;
  const void* body = nullptr;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> finished{0};
  std::mutex failure_mutex;
  std::exception_ptr* failure = nullptr;
  int64_t failure_index = 0;
  std::fenv_t arithmetic{};  // The caller's rounding and flushing, which helpers adopt.

  /// Loops come from a fixed stock, so that running one allocates nothing. Null if all are in use.
  static Loop* claim(int64_t owners) {
    static Loop stock[1024];
    for (Loop& loop : stock) {
      int64_t none = 0;
      if (loop.owners == 0 && loop.owners.compare_exchange_strong(none, owners)) return &loop;
    }
    return nullptr;
  }

  void work() {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        call(body, index);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex);
        if (!*failure || index < failure_index) {
          failure_index = index;
          *failure = std::current_exception();
        }
      }
      finished.fetch_add(1, std::memory_order_release);
    }
  }

  static void help(void* shared) {
    Loop& loop = *static_cast<Loop*>(shared);
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&loop.arithmetic);
    loop.work();
    std::fesetenv(&own);
    --loop.owners;
  }
};

[[gnu::noinline]] inline void run_loop(Executor& executor, int64_t count,
                                       void (*call)(const void*, int64_t), const void* body) {
  const int64_t helpers = std::min<int64_t>(executor.threads(), count) - 1;
  Loop* loop = helpers > 0 ? Loop::claim(helpers + 1) : nullptr;
  // With the stock used up, the executor is so far behind that no help would come.
  if (loop == nullptr) {
    for (int64_t i = 0; i < count; ++i) call(body, i);
    return;
  }
  std::exception_ptr failure;
  loop->count = count;
  loop->call = call;
  loop->body = body;
  loop->failure = &failure;
  loop->next = loop->finished = 0;
  std::fegetenv(&loop->arithmetic);
  for (int64_t i = 0; i < helpers; ++i) executor.schedule(&Loop::help, loop);
  loop->work();
  while (loop->finished.load(std::memory_order_acquire) < count) std::this_thread::yield();
  --loop->owners;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace detail

/// Runs `body(i)` for each i below `count`, on the caller and on `executor`, which may be null.
/// If bodies throw, the exception of the lowest index is rethrown.
template <class Body>
void parallel_for(Executor* executor, int64_t count, const Body& body) {
  if (executor == nullptr || count <= 1) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  detail::run_loop(
      *executor, count, [](const void* f, int64_t i) { (*static_cast<const Body*>(f))(i); }, &body);
}

}  // namespace ranvier::cpu
