// A plain pool of threads, for C++ programs that have none of their own.
#pragma once

#include <condition_variable>
#include <vector>

#include "ranvier/cpu/executor.h"

namespace ranvier::cpu {

class ThreadPool final : public Executor {
 public:
  /// `threads` counts the caller, so one fewer is started.
  explicit ThreadPool(int threads = static_cast<int>(std::thread::hardware_concurrency()));
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// Waits for the tasks that were scheduled.
  ~ThreadPool() override = default;

  int threads() const override { return static_cast<int>(workers_.size()) + 1; }
  void schedule(void (*task)(void*), void* data) noexcept override;

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any arrival_;
  std::vector<std::pair<void (*)(void*), void*>> tasks_;
  std::vector<std::jthread> workers_;  // Last, so that they end before the rest is destroyed.
};

}  // namespace ranvier::cpu
