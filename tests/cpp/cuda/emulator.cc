#include "cuda/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace ranvier::testing {
namespace {

using cuda::detail::kBlock;
using cuda::detail::kWarp;

constexpr size_t kStackBytes = size_t{1} << 17;
constexpr int kMostThreads = kMostResident * 1024;
constexpr int kHost = kMostThreads;

struct Fiber {
  void* registers[5];  // As __builtin_setjmp keeps them; swapcontext would make a system call.
  bool is_started;
  const void* stack;
  size_t stack_bytes;
  void* fake_stack;
  uint32_t block, thread;  // The block counts from the first that is resident.
};

/// Threads that wait for each other: a warp, or the block.
struct Meeting {
  int arrived, kind;
  std::array<uint64_t, kWarp> given, taken;
};

/// Plain arrays, since the scheduler is the tests' innermost loop.
struct Machine {
  Fiber fibers[kMostThreads + 1];
  Meeting warps[kMostThreads / kWarp], blocks[kMostResident];
  int ready[kMostThreads], ready_count, finished;
  int waiting[kMostResident], waiting_count;  // For other blocks.
  std::vector<char> launch_shared[kMostResident];
  int current = kHost, previous = kHost;
  bool picks_at_random, has_mismatch;
  uint64_t random, serial;
  cuda::detail::Position position;
  const std::function<void()>* kernel;
} m;

int below(int n) {
  m.random = m.random * 6364136223846793005U + 1442695040888963407U;
  return static_cast<int>((m.random >> 32) * n >> 32);
}

void note_arrival() {
#ifdef __SANITIZE_ADDRESS__
  Fiber& left = m.fibers[m.previous];
  __sanitizer_finish_switch_fiber(m.fibers[m.current].fake_stack, &left.stack, &left.stack_bytes);
#endif
}

void run_next();

void run_fiber() {
  note_arrival();
  for (;;) {
    (*m.kernel)();
    ++m.finished;
    run_next();
  }
}

// The functions that switch leave their frames without returning, which ASan must not track.
[[gnu::noinline, gnu::no_sanitize_address]] void start(int thread) {
  // Stacks are staggered, or their tops would all compete for the same cache sets.
  static std::unique_ptr<char[]> stacks[kMostThreads];
  const size_t stagger = thread % kBlock * size_t{1088} % 16384;
  if (!stacks[thread])
    stacks[thread] = std::make_unique_for_overwrite<char[]>(kStackBytes + stagger);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread].get() + stagger, 0, kStackBytes};
  makecontext(&context, run_fiber, 0);
  Fiber& fiber = m.fibers[thread];
  fiber = {{}, true, context.uc_stack.ss_sp, kStackBytes, nullptr, fiber.block, fiber.thread};
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(context.uc_stack.ss_sp, kStackBytes);
  __sanitizer_start_switch_fiber(&m.fibers[m.previous].fake_stack, context.uc_stack.ss_sp,
                                 kStackBytes);
#endif
  setcontext(&context);
}

[[gnu::noinline, gnu::no_sanitize_address]] void resume(int thread) {
  Fiber& fiber = m.fibers[thread];
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&m.fibers[m.previous].fake_stack, fiber.stack, fiber.stack_bytes);
#endif
  __builtin_longjmp(fiber.registers, 1);
}

/// Suspends this thread, which is ready only if it has said so. The host runs when none is.
[[gnu::noinline, gnu::no_sanitize_address]] void run_next() {
  int next = kHost;
  if (m.ready_count > 0) {
    if (m.picks_at_random) std::swap(m.ready[below(m.ready_count)], m.ready[m.ready_count - 1]);
    next = m.ready[--m.ready_count];
  }
  if (next == m.current) return;
  m.previous = m.current;
  m.current = next;
  if (__builtin_setjmp(m.fibers[m.previous].registers) == 0) {
    const bool is_new = m.current != kHost && !m.fibers[m.current].is_started;
    is_new ? start(m.current) : resume(m.current);
  }
  note_arrival();
}

/// Readies `size` adjacent threads, in an order of any stride that reaches them all.
void wake(int first, int size) {
  int stride = 2 * below(size / 2) + 1;
  while ((size & (size - 1)) != 0 && std::gcd(stride, size) > 1) stride += 2;
  const int offset = below(size);
  for (int i = 0; i < size; ++i) m.ready[m.ready_count++] = first + (offset + i * stride) % size;
}

void meet(Meeting& meeting, int size, int kind) {
  m.has_mismatch |= meeting.arrived > 0 && meeting.kind != kind;
  meeting.kind = kind;
  if (++meeting.arrived == size) {
    meeting.arrived = 0;
    meeting.taken = meeting.given;
    meeting.given = {};
    wake(m.current / size * size, size);
  }
  run_next();
}

Meeting& meet_block(int kind) {
  Meeting& block = m.blocks[m.fibers[m.current].block];
  meet(block, static_cast<int>(m.position.threads), kind);
  return block;
}

/// Runs that many blocks at once, from that of the position on.
void run_blocks(uint32_t count) {
  const uint32_t threads = m.position.threads;
  const auto all = static_cast<int>(count * threads);
  for (int fiber = 0; fiber < all; ++fiber) {
    m.fibers[fiber].block = fiber / threads;
    m.fibers[fiber].thread = fiber % threads;
  }
  m.serial += kMostResident;
  m.finished = 0;
  m.picks_at_random = below(2) == 0;
  wake(0, all);
  run_next();
  if (m.finished == all && !m.has_mismatch) return;
  for (Fiber& fiber : m.fibers) fiber.is_started = false;
  for (Meeting& warp : m.warps) warp = {};
  for (Meeting& block : m.blocks) block = {};
  m.waiting_count = 0;
  m.has_mismatch = false;
  throw std::logic_error("Threads did not all reach the same vote, shuffle or barrier.");
}

std::vector<uint32_t> shuffled(size_t count, uint64_t seed) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::minstd_rand(seed));
  return order;
}

}  // namespace

void emulate(uint32_t blocks, uint32_t layers, uint64_t seed, const std::function<void()>& kernel) {
  m.kernel = &kernel;
  m.random = seed;
  for (const uint32_t block : shuffled(size_t{blocks} * layers, seed)) {
    m.position = {0, block % blocks, blocks, block / blocks, layers, kBlock};
    run_blocks(1);
  }
}

void emulate_together(uint32_t blocks, uint32_t threads, size_t shared_bytes, uint64_t seed,
                      const std::function<void()>& kernel, uint32_t groups) {
  if (blocks > kMostResident || threads > 1024 || threads % kWarp != 0) {
    throw std::logic_error("The emulator cannot hold this grid.");
  }
  m.kernel = &kernel;
  m.random = seed;
  for (const uint32_t group : shuffled(groups, seed)) {
    m.position = {0, 0, blocks, 0, 1, threads, group};
    for (auto& memory : m.launch_shared) memory = std::vector<char>(shared_bytes, 0x7b);
    run_blocks(blocks);
  }
}

const std::array<uint64_t, 32>& exchange(uint64_t value, int kind) {
  Meeting& warp = m.warps[m.current / kWarp];
  warp.given[m.current % kWarp] = value;
  meet(warp, kWarp, kind);
  return warp.taken;
}

void preempt() {
  if (below(4) != 0) return;
  m.ready[m.ready_count++] = m.current;
  std::swap(m.ready[below(m.ready_count)], m.ready[m.ready_count - 1]);
  run_next();
}

uint64_t block_serial() { return m.serial + m.fibers[m.current].block; }

}  // namespace ranvier::testing

namespace ranvier::cuda::detail {

using testing::m;

Position position() {
  Position own = m.position;
  own.thread = m.fibers[m.current].thread;
  own.block += m.fibers[m.current].block;
  return own;
}

void barrier() { testing::meet_block(0); }

bool block_any(bool vote) {
  if (vote) m.blocks[m.fibers[m.current].block].given[0] = 1;
  return testing::meet_block(1).taken[0] != 0;
}

void arrive_and_wait(uint32_t* counter, uint32_t expected) {
  atomic_add(counter, 1U);
  // The order of threads changes between barriers, so that one run tries both.
  m.picks_at_random = testing::below(2) == 0;
  while (m.waiting_count > 0) m.ready[m.ready_count++] = m.waiting[--m.waiting_count];
  testing::preempt();
  while (static_cast<int32_t>(*counter - expected) < 0) {
    m.waiting[m.waiting_count++] = m.current;
    testing::run_next();
  }
}

/// Reads the byte, so that a sanitizer checks the address.
void prefetch(const void* address) {
  static_cast<void>(+*static_cast<const volatile char*>(address));
}

char* launch_shared() { return m.launch_shared[m.fibers[m.current].block].data(); }

uint32_t ballot(bool vote) {
  testing::Meeting& warp = m.warps[m.current / kWarp];
  if (vote) warp.given[0] |= 1U << (m.current % kWarp);
  testing::meet(warp, kWarp, 0);
  return static_cast<uint32_t>(warp.taken[0]);
}

}  // namespace ranvier::cuda::detail
