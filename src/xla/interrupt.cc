// Python acts on a signal only between its own instructions. So a handler here notes SIGINT, and
// passes it on. A loop stops only if Python will raise KeyboardInterrupt: a program with a handler
// of its own, which perhaps saves the results, keeps them. So does one whose loop is about to end.
#include "xla/interrupt.h"

#include <chrono>
#include <csignal>
#include <mutex>

#include "capi/status.h"

namespace ranvier::xla {
namespace {

using Clock = std::chrono::steady_clock;

/// A program that runs in short calls, and saves its state on Ctrl-C, must find that state whole.
constexpr std::chrono::milliseconds kGrace{500};

std::atomic<bool> is_interrupted;
std::atomic<Clock::rep> interrupted_at;
std::atomic<void (*)(int)> next_handler;

/// Python's handler of the moment, and the one that raises KeyboardInterrupt.
std::atomic<const void* (*)()> python_handler;
std::atomic<const void*> raising_handler;

void note(int signal) {
  // The next handler may be one that passes the signal on to this one.
  static std::atomic_flag is_inside;
  if (is_inside.test_and_set()) return;
  if (!is_interrupted) interrupted_at = Clock::now().time_since_epoch().count();
  is_interrupted = true;
  next_handler.load()(signal);
  is_inside.clear();
}

/// Python replaces the handler whenever a program sets its own, as a notebook does for each cell.
void watch() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  const bool is_plain = (action.sa_flags & SA_SIGINFO) == 0;
  if (!is_plain || handler == note || handler == SIG_DFL || handler == SIG_IGN) return;
  next_handler = handler;
  action.sa_handler = note;
  sigaction(SIGINT, &action, nullptr);
}

bool is_granted() {
  if (Clock::now().time_since_epoch() < Clock::duration(interrupted_at) + kGrace) return false;
  if (python_handler.load()() == raising_handler) return true;
  is_interrupted = false;
  return false;
}

}  // namespace

fuse::Stop stop_on_interrupt(int64_t run_id) {
  if (python_handler == nullptr) return {};
  static std::atomic<int64_t> last_run{-1};
  if (last_run.exchange(run_id) != run_id) {
    is_interrupted = false;
    watch();
  }
  return {&is_interrupted, is_granted};
}

RANVIER_EXPORT int ranvier_stop_on_interrupt(const void* (*current)(), const void* raising) {
  raising_handler = raising;
  python_handler = current;
  return 0;
}

}  // namespace ranvier::xla
