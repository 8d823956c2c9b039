#include "fuse/cpu/team.h"

#include <vector>

#include "fuse/cpu/tuning.h"

namespace ranvier::fuse {
namespace {

/// Spins, and after a while lets other threads have the core.
class Waiter {
 public:
  bool is_patient() const { return spins_ < kPatientSpins; }

  void wait() {
    if (!is_patient()) return std::this_thread::yield();
    ++spins_;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

 private:
  int spins_ = 0;
};

}  // namespace

/// Holds one task for one helper. Whoever moves the state from kPosted to kRunning runs it.
struct alignas(64) Team::Seat {
  enum State : uint8_t { kFree, kFilling, kPosted, kRunning };

  std::atomic<State> state{kFree};
  std::atomic<bool> has_helper{false};
  /// A pool's task, or else a share.
  void (*task)(void*) = nullptr;
  void* data = nullptr;
  Body body = nullptr;
  const void* context = nullptr;
  int64_t index = 0;
  int64_t word = 0;

  bool move(State from, State to) {
    return state.load(std::memory_order_relaxed) == from &&
           state.compare_exchange_strong(from, to, std::memory_order_acquire);
  }

  bool try_run() {
    if (!move(kPosted, kRunning)) return false;
    task != nullptr ? task(data) : body(context, index, word);
    state.store(kFree, std::memory_order_release);
    return true;
  }

  /// Returns how long it waited beyond its spins.
  std::chrono::nanoseconds finish() {
    std::chrono::nanoseconds stalled{};
    for (Waiter waiter; state.load(std::memory_order_acquire) != kFree && !try_run();) {
      if (waiter.is_patient()) {
        waiter.wait();
        continue;
      }
      const auto start = std::chrono::steady_clock::now();
      waiter.wait();
      stalled += std::chrono::steady_clock::now() - start;
    }
    return stalled;
  }
};

/// All that a helper touches, so that one may arrive after the team has ended.
struct Team::Room {
  explicit Room(int helpers) : seats(helpers) { std::fegetenv(&arithmetic); }

  std::vector<Seat> seats;
  std::atomic<size_t> arrived{0};
  std::atomic<bool> is_closed{false};
  std::thread::id maker = std::this_thread::get_id();
  std::fenv_t arithmetic{};

  static void serve(void* data) {
    const std::unique_ptr<std::shared_ptr<Room>> owner(static_cast<std::shared_ptr<Room>*>(data));
    Room& room = **owner;
    // A pool may run a task at once, on the thread that schedules it.
    if (std::this_thread::get_id() == room.maker) return;
    Seat& seat = room.seats[room.arrived++];
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&room.arithmetic);
    seat.has_helper = true;
    for (Waiter waiter; !room.is_closed.load(std::memory_order_relaxed); waiter.wait()) {
      if (seat.try_run()) waiter = {};
    }
    std::fesetenv(&own);
  }
};

Team::Team(cpu::Executor& pool, int helpers)
    : pool_(pool), threads_(pool.threads()), room_(std::make_shared<Room>(helpers)) {
  for (int k = 0; k < helpers; ++k) pool.schedule(&Room::serve, new std::shared_ptr<Room>(room_));
}

Team::~Team() {
  for (Seat& seat : room_->seats) seat.finish();
  room_->is_closed = true;
}

void Team::schedule(void (*task)(void*), void* data) noexcept {
  // A helper may be just leaving its last task.
  for (int attempt = 0; attempt < 8; ++attempt, Waiter().wait()) {
    for (Seat& seat : room_->seats) {
      if (!seat.has_helper || !seat.move(Seat::kFree, Seat::kFilling)) continue;
      seat.task = task;
      seat.data = data;
      seat.state.store(Seat::kPosted, std::memory_order_release);
      return;
    }
  }
  pool_.schedule(task, data);
}

bool Team::is_staffed() const { return room_->arrived == room_->seats.size(); }

void Team::share(int64_t count, Body body, const void* context, int64_t word) {
  for (int64_t k = 1; k < count; ++k) {
    Seat& seat = room_->seats[k - 1];
    while (!seat.move(Seat::kFree, Seat::kFilling)) seat.finish();
    seat.task = nullptr;
    seat.body = body;
    seat.context = context;
    seat.index = k;
    seat.word = word;
    seat.state.store(Seat::kPosted, std::memory_order_release);
  }
  body(context, 0, word);
  for (int64_t k = 1; k < count; ++k) stalled_ += room_->seats[k - 1].finish();
}

}  // namespace ranvier::fuse
