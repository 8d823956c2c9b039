// The CPU kernels' thresholds. Timings are from the matrices of `make bench`, on two cores of
// an AMD EPYC (Zen 4 or Zen 5). Row W sweeps across each of them.
#pragma once

#include <cstdint>

namespace ranvier::cpu::detail {

/// Rows are read in runs of at most this many entries, so that converted copies stay in L1.
inline constexpr int kRunLength = 512;

/// The least work that is worth another thread, in entries of a sparse matrix: about 10 us, which
/// is what waking one costs.
inline constexpr int64_t kTaskEntries = 16384;

/// The same for work that streams through memory, in elements.
inline constexpr int64_t kTaskElements = 65536;

/// The most tasks that one loop is cut into. Enough to even out skewed rows.
inline constexpr int64_t kMaxTasks = 128;

/// A push is cut into parts with private sums. Each part must have this many entries per column,
/// to pay for clearing and adding its copy, and there are at most kMaxParts.
inline constexpr int64_t kPartEntriesPerColumn = 2;
inline constexpr int64_t kMaxParts = 8;

/// A push in one part is cut into bands of at least this many columns. Every band reads all the
/// indices, which limits their number.
inline constexpr int64_t kBandColumns = 65536;
inline constexpr int64_t kMaxBands = 4;

/// A push prefetches the row that lies about this many entries ahead, within these limits.
inline constexpr int64_t kPrefetchEntries = 1024;
inline constexpr int kMaxPrefetchRows = 12;

/// A pull prefetches this many entries ahead: 0.90 ns an entry from memory, against 1.2 without.
inline constexpr int64_t kStreamAheadEntries = 1024;

/// A pull takes many rows at a time if they are this short on average. With 20,000 rows of one
/// entry it takes 90 us, against 225 row by row; with five entries, 158 against 279.
inline constexpr int64_t kShortRowEntries = 32;

/// Weights at scattered places are asked for this many entries ahead.
inline constexpr int64_t kScatteredAhead = 32;

/// Batches of values are processed in tiles: a neuron's values for several vectors, side by side.
/// A narrow tile serves only a batch that it holds whole: pulling 8 vectors takes 7.8 ms in one
/// wide tile, and 19 ms in two narrow ones.
inline constexpr int kWideTileBytes = 64;
inline constexpr int kNarrowTileBytes = 16;

/// A row of a tile costs about as much as this many events of that row, one vector at a time.
/// With half of a batch of 32 active, tiles take 18 ms, against 83.
inline constexpr double kEventsPerTileRow = 1.5;

/// Events go in tiles only up to this many rows and columns together. The tiles are reserved
/// whether or not events turn out to be frequent, and this keeps each under 17 MB.
inline constexpr int64_t kMostTiledNeurons = 1 << 18;

/// A per-synapse product visits a row's active vectors one by one if at most one in this many is
/// active, and whole tiles otherwise.
inline constexpr int64_t kSparseBatchRatio = 12;

}  // namespace ranvier::cpu::detail
