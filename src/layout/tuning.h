// The thresholds of the layout engine's host side. Timings are of `make bench ARGS="--rows F"`, on
// two cores of an AMD EPYC (Zen 4).
#pragma once

#include <cstdint>

namespace ranvier::layout::detail {

inline constexpr int64_t kLine = 64;

/// An output of this size is written around the caches, which saves reading it first.
/// Without that, most plans took 1.2 to 1.7 times as long, and transposes up to 3.2 (Zen 5).
inline constexpr int64_t kStreamingBytes = int64_t{16} << 20;

/// The least work that is worth another thread.
inline constexpr int64_t kTaskBytes = 256 << 10;

/// A tile that keeps the inner axis: half of L1.
inline constexpr int64_t kTileBytes = 16 << 10;

/// Runs of at least this many bytes are streamed straight from the source. Shorter ones are
/// gathered in a tile first, so that whole lines are written. Long ones took 1.3 to 1.5 times as
/// long that way (Zen 5).
inline constexpr int64_t kLongRunBytes = 1024;

/// A transposed tile, and the bytes of each of its rows in the destination. Rows of 256 bytes took
/// 20% longer, as did tiles of twice the size.
inline constexpr int64_t kTurnedTileBytes = 32 << 10;
inline constexpr int64_t kTurnedRowBytes = 128;

/// Rows that begin anywhere in a line are this much wider, since a line more of each is staged.
inline constexpr int64_t kRaggedFactor = 4;

/// An axis shorter than this does not pay for a loop of its own. With one, repeating 2 or 3 floats
/// to 32 or 48 MiB took 14 to 29 times as long, and summing rows of 4 took 10 times (Zen 5).
inline constexpr int64_t kShortAxis = 16;

/// A sum keeps this many totals at a time.
inline constexpr int64_t kSumChunk = 1024;

/// The backward pad of fewer elements is one sum, and not a move with a sum for each border.
/// One sum took 1.2 times as long for a large pad (Zen 5).
inline constexpr int64_t kLeastPeeled = 4096;

// The rest are for a GPU, and follow from reasoning alone.

/// About as many threads as an H100 holds at once.
inline constexpr int64_t kDeviceThreads = int64_t{1} << 17;

/// Blocks beyond this many would only add to the cost of scheduling them.
inline constexpr int64_t kMostBlocks = int64_t{1} << 16;

/// A tile with a shorter side would leave most of its threads idle.
inline constexpr int64_t kLeastTileSide = 8;

/// Each member of a sum's team has at least this many terms, to pay for the barriers.
inline constexpr int64_t kLeastTerms = 8;

/// A team leaves 2^this adjacent threads on adjacent elements, which is a sector of floats.
inline constexpr int kLeastLaneBits = 3;

}  // namespace ranvier::layout::detail
