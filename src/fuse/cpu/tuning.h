// The thresholds of fused loops on the CPU. None of these changes a result, but for the sign of a
// zero. Timings are of the COBA network on two cores of an AMD EPYC (Zen 4). Rows such as T1 are
// those of docs/benchmarks.md.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;

/// What it costs to load and store an element, in arithmetic operations.
inline constexpr int64_t kLoadAndStoreOperations = 8;

/// What it costs to start a share, in operations on one element. Shares start in turn, so the best
/// number is the square root of a stage's work over this: two from 7,400 neurons on.
inline constexpr int64_t kShareOperations = 50'000;

/// From this much work on, a stage gains from threads wherever they run, if they have their cores
/// to themselves: about 40,000 neurons.
inline constexpr int64_t kSurelySharedOperations = 1'200'000;

/// A Governor reads the clock once in this many steps.
inline constexpr int64_t kGovernedSteps = 16;
/// How long it waits for threads.
inline constexpr std::chrono::microseconds kLongestWake{500};

/// How long it tries the other way, and keeps to a way between trials.
struct Pace {
  std::chrono::microseconds trial, shortest_term, longest_term;
};
inline constexpr Pace kLightPace{80us, 4ms, 64ms};
/// For more work than the above. A trial spans several of the system's time slices.
inline constexpr Pace kHeavyPace{24ms, 100ms, 1600ms};

/// A pass runs in blocks of this many elements, forwards and backwards in turn, so that it starts
/// with what the cache still holds of the step before.
inline constexpr int64_t kBlockElements = kMostPassElements;

/// The bytes of one core's first and second cache, or usual ones if the system does not say.
inline int64_t cache_bytes(int level) {
  static const int64_t told[] = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
  return told[level - 1] > 0 ? told[level - 1] : level == 1 ? 32 << 10 : 512 << 10;
}

/// The blocks of a sweep. Those of four arrays of floats fill L1.
inline int64_t swept_elements() {
  return std::clamp<int64_t>(cache_bytes(1) / 16 / 1024 * 1024, 1024, kMostPassElements);
}

/// Beside a step's other arrays, one of this size does not stay in L2.
inline int64_t streamed_bytes() { return cache_bytes(2) / 4; }

/// A push's result is read by marks if it has at least this many cache lines for each event.
inline constexpr int64_t kLinesForEachEvent = 4;

/// A waiting thread spins this often, about 150 us on Zen 4, before it offers its core. Another
/// process that takes the offer keeps the core for milliseconds.
inline constexpr int kPatientSpins = 8192;

/// A pass takes wide strips only if its runs have at least this many elements.
inline constexpr int64_t kWidenedRun = 16;
/// It takes deep strips if its longest chain of operations has this many cycles, and its runs have
/// that many elements.
inline constexpr int64_t kDeepCycles = 60;
inline constexpr int64_t kDeepRun = 1024;

/// A group of trials prefetches the next step's slices if they fit in its cache, and those of all
/// steps and groups do not. Row T1 then takes 48 ms instead of 65 on Zen 3; row T2 would lose 5%.
inline constexpr int64_t kMostFetchedSlices = 64 << 10;
inline constexpr int64_t kCachedSlices = 24 << 20;

/// A routine gives each thread rows of about this many elements in all.
inline constexpr int64_t kRoutineElements = 1 << 15;
/// A sort keeps a heap if it needs fewer than one key in this many, and otherwise goes by bytes
/// from that length on.
inline constexpr int64_t kFewWinners = 32;
inline constexpr int64_t kRadixSorted = 64;

/// A stage's code is shared with stages of other sizes from this many elements on.
inline constexpr int64_t kSharedCodeElements = 16;

/// How long a loop runs before it moves an array to huge pages: about four times what that takes.
/// Row B5 on post then gains 11% on Zen 3.
inline constexpr std::chrono::milliseconds kWaitForEachMegabyte{1};

/// A visit that adds to nothing gives each thread at least this many synapses.
inline constexpr int64_t kSharedSynapses = 2048;
/// It prefetches the rows that start within this many synapses after the present one.
inline constexpr int64_t kFetchedSynapses = 512;

/// A tally counts about this many events while a visit takes one synapse through its rule.
inline constexpr int64_t kCountsForEachSynapse = 4;

/// From rows this long on, each thread of a tally notes where its own targets lie in them.
inline constexpr int64_t kStretchedRow = 128;

/// A tally prefetches this many cache lines of the row that lies this many rows ahead.
inline constexpr uint64_t kFetchedLines = 6;
inline constexpr uint64_t kFetchedRows = 10;

}  // namespace ranvier::fuse
