// The thresholds of fused loops on the CPU. None of these changes a result.
#pragma once

#include <cstdint>

namespace ranvier::fuse {

/// What it costs to load and store an element, in arithmetic operations.
inline constexpr int64_t kOperationsPerVisit = 8;

/// The least work that is worth another thread, in operations on one element. On two cores of
/// an AMD EPYC, a second thread breaks even on the COBA network at about 40,000 neurons.
inline constexpr int64_t kShareOperations = 600'000;

/// A pass runs in blocks of this many elements, forwards and backwards in turn, so that it starts
/// with what the cache still holds of the step before.
inline constexpr int64_t kBlockElements = 2048;

/// A waiting thread spins this often, about 150 us on Zen 4, before it offers its core. Another
/// process that takes the offer keeps the core for milliseconds.
inline constexpr int kPatientSpins = 8192;

/// A pass takes wide strips only if its runs have at least this many elements.
inline constexpr int64_t kWidenedRun = 16;

/// A tally prefetches this many cache lines of the row that lies this many rows ahead.
inline constexpr uint64_t kFetchedLines = 6;
inline constexpr uint64_t kFetchedRows = 10;

}  // namespace ranvier::fuse
