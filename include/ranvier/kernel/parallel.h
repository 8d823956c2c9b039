// Loops on the caller's thread pool: XLA's, when JAX calls the kernel.
#pragma once

#include "ranvier/kernel/abi.h"
#include "ranvier/kernel/check.h"

namespace ranvier {
namespace kernel {
namespace detail {

/// The call whose pool this thread may use. Null inside a parallel loop, so that nested loops
/// stay on their thread.
inline thread_local const RanvierCall* current_call = nullptr;

class CallScope {
 public:
  explicit CallScope(const RanvierCall* call) : outer_(current_call) { current_call = call; }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { current_call = outer_; }

 private:
  const RanvierCall* outer_;
};

/// A loop cut into consecutive chunks. Each keeps its own failure, so no lock is needed.
template <class Body>
struct Chunks {
  static constexpr int64_t kMost = 256;

  Body& body;
  int64_t length;
  int64_t count;
  std::exception_ptr failures[kMost] = {};
  Place places[kMost] = {};

  static void run(void* data, int64_t chunk) {
    auto& loop = *static_cast<Chunks*>(data);
    const auto start = [&](int64_t i) {
      const int64_t longer = loop.length % loop.count;
      return i * (loop.length / loop.count) + (i < longer ? i : longer);
    };
    try {
      const int64_t end = start(chunk + 1);
      for (int64_t i = start(chunk); i < end; ++i) loop.body(i);
    } catch (...) {
      loop.failures[chunk] = std::current_exception();
      loop.places[chunk] = throw_place;
      throw_place = {};
    }
  }
};

}  // namespace detail

/// Runs `body(i)` for each i below `length`, in no fixed order, and returns when all have ended.
/// A thread takes at least `grain` consecutive indices at a time. If bodies throw, the exception
/// of the lowest index is rethrown.
template <class Body>
void parallel_for(int64_t length, Body&& body, int64_t grain = 1) {
  using Chunks = detail::Chunks<Body>;
  const RanvierCall* call = detail::current_call;
  const int64_t fitting = length / (grain > 1 ? grain : 1);
  const int64_t threads = call != nullptr && fitting > 1 ? call->threads(call) : 1;
  if (threads <= 1) {
    for (int64_t i = 0; i < length; ++i) body(i);
    return;
  }
  const int64_t wanted = 8 * threads < Chunks::kMost ? 8 * threads : Chunks::kMost;
  Chunks loop{body, length, wanted < fitting ? wanted : fitting};
  const detail::CallScope nested(nullptr);
  call->parallel_for(call, loop.count, &Chunks::run, &loop);
  for (int64_t chunk = 0; chunk < loop.count; ++chunk) {
    if (!loop.failures[chunk]) continue;
    detail::throw_place = loop.places[chunk];
    std::rethrow_exception(loop.failures[chunk]);
  }
}

}  // namespace kernel
}  // namespace ranvier
