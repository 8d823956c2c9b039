// Bare loops that time this machine. Each thread keeps to its own memory, and none waits.
#include <algorithm>
#include <barrier>
#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "ranvier/kernel.h"

namespace {

using Clock = std::chrono::steady_clock;

/// The shortest of several rounds in which every thread runs the loop that `prepare` gave it.
template <class Prepare>
float shortest_round(int threads, const Prepare& prepare) {
  std::vector<Clock::time_point> marks;
  std::barrier meet(threads, [&]() noexcept { marks.push_back(Clock::now()); });
  {
    std::vector<std::jthread> team(threads);
    for (std::jthread& thread : team) {
      thread = std::jthread([&] {
        auto loop = prepare();
        for (int round = 0; round < 8; ++round) {
          meet.arrive_and_wait();
          loop();
        }
        meet.arrive_and_wait();
      });
    }
  }
  auto shortest = Clock::duration::max();
  for (size_t k = 1; k < marks.size(); ++k) shortest = std::min(shortest, marks[k] - marks[k - 1]);
  return std::chrono::duration<float>(shortest).count();
}

struct alignas(64) Line {
  uint32_t words[16];
};

}  // namespace

/// Seconds a byte to read, or to read and write back, `megabytes` again and again.
// @BE sweep
void sweep(ranvier::Tensor seconds, float megabytes, int32_t threads, bool writes) {
  const auto lines = static_cast<int64_t>(1e6 * megabytes) / 128 / threads * 2 + 2;
  const int64_t repeats = 2'000'000 / lines + 1;
  const float round = shortest_round(threads, [=] {
    return [=, memory = std::vector<Line>(lines)]() mutable {
      // Two streams keep more misses in flight than one.
      Line* low = memory.data();
      Line* high = low + lines / 2;
      for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        Line total{};
        for (int64_t k = 0; writes && k < lines / 2; ++k) {
          for (uint32_t& word : low[k].words) ++word;
          for (uint32_t& word : high[k].words) ++word;
        }
        for (int64_t k = 0; !writes && k < lines / 2; ++k) {
          for (int j = 0; j < 16; ++j) total.words[j] |= low[k].words[j] | high[k].words[j];
        }
        *low = total;
        asm volatile("" : : "r"(low) : "memory");
      }
    };
  });
  *seconds.data_ptr<float>() = round / static_cast<float>(64 * lines * repeats * threads);
}

/// Seconds for one addition at a random place among `places` floats, with its index in cache.
// @BE scatter
void scatter(ranvier::Tensor seconds, int32_t places, int32_t threads) {
  constexpr int kIndices = 1 << 16;
  constexpr int kRepeats = 32;
  const float round = shortest_round(threads, [=] {
    std::vector<uint32_t> indices(kIndices);
    std::ranges::generate(indices,
                          [=, draw = std::mt19937()]() mutable { return draw() % places; });
    return [indices, sums = std::vector<float>(places)]() mutable {
      for (int repeat = 0; repeat < kRepeats; ++repeat) {
#pragma GCC unroll 16
        for (const uint32_t index : indices) sums[index] += 1;
      }
      asm volatile("" : : "r"(sums.data()) : "memory");
    };
  });
  *seconds.data_ptr<float>() = round / static_cast<float>(kIndices * kRepeats * threads);
}
