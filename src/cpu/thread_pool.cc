#include "ranvier/cpu/thread_pool.h"

namespace ranvier::cpu {

ThreadPool::ThreadPool(int threads) {
  tasks_.reserve(4096);
  for (int i = 1; i < threads; ++i) {
    workers_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
}

void ThreadPool::schedule(void (*task)(void*), void* data) noexcept {
  if (workers_.empty()) return task(data);
  {
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back(task, data);
  }
  arrival_.notify_one();
}

void ThreadPool::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (arrival_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    const auto [task, data] = tasks_.front();
    tasks_.erase(tasks_.begin());
    lock.unlock();
    task(data);
    lock.lock();
  }
}

}  // namespace ranvier::cpu
