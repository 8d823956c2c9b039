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
/// nothing but this object, which it co-owns.
struct Loop {
  int64_t count = 0;
  void (*call)(const void* body, int64_t index) = nullptr;
  const void* body = nullptr;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> finished{0};
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failure_index = INT64_MAX;
  std::fenv_t arithmetic{};  // The caller's rounding and flushing, which helpers adopt.

  void work() {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        call(body, index);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex);
        if (index < failure_index) {
          failure_index = index;
          failure = std::current_exception();
        }
      }
      finished.fetch_add(1, std::memory_order_release);
    }
  }

  static void help(void* owner) {
    const std::unique_ptr<std::shared_ptr<Loop>> loop(static_cast<std::shared_ptr<Loop>*>(owner));
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&(*loop)->arithmetic);
    (*loop)->work();
    std::fesetenv(&own);
  }
};

[[gnu::noinline]] inline void run_loop(Executor& executor, int64_t count,
                                       void (*call)(const void*, int64_t), const void* body) {
  const auto loop = std::make_shared<Loop>();
  loop->count = count;
  loop->call = call;
  loop->body = body;
  std::fegetenv(&loop->arithmetic);
  const int64_t helpers = std::min<int64_t>(executor.threads(), count) - 1;
  for (int64_t i = 0; i < helpers; ++i) {
    executor.schedule(&Loop::help, new std::shared_ptr<Loop>(loop));
  }
  loop->work();
  while (loop->finished.load(std::memory_order_acquire) < count) std::this_thread::yield();
  if (loop->failure) std::rethrow_exception(loop->failure);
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
