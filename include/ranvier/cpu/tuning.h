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
/// wide tile, and 19 ms in two narrow ones. Through 4,000 x 80 entries they take 285 us in a middle
/// tile, and 400 in a wide one (Zen 3).
inline constexpr int kWideTileBytes = 64;
inline constexpr int kMiddleTileBytes = 32;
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

/// It adds each active row of each vector straight to the result, with nothing staged, up to this
/// many times a row of a tile. For 4,000 x 80 entries and 16 vectors with 5% active, that takes
/// about 200 us, against 685 in tiles, which take 1,250 at any higher activity (Zen 3).
inline constexpr int64_t kSingleRowsPerTileRow = 4;

/// It does so without accumulating too, if the cleared result has at most this many entries and so
/// stays in the cache.
inline constexpr int64_t kMostClearedEntries = 1 << 20;

/// A square of 64 x 64 bits is transposed bit by bit if it has at most this many set.
inline constexpr int64_t kBitsTurnedSingly = 24;

// Dense matrices. Timings are of float32 on one core of an AMD EPYC (Zen 3, AVX2).

/// The least work that is worth another thread, in multiply-adds of a register-blocked kernel.
inline constexpr int64_t kTaskMultiplies = 1 << 19;
inline constexpr int64_t kDenseTasksPerThread = 4;

/// What stays in the L1 cache, and in L2, beside the other operands.
inline constexpr int64_t kDenseNearBytes = 16 << 10;
inline constexpr int64_t kDenseCachedBytes = 256 << 10;

/// A packed panel has this many rows of this many bytes. It lies on the stack.
inline constexpr int64_t kDenseDepth = 192;
inline constexpr int64_t kDenseBlockBytes = 1024;
inline constexpr int64_t kPackedBlockRows = 1024;

/// Tiles pack their panels for at least this many rows of the result.
inline constexpr int64_t kPackedRows = 24;

/// Lists pack them if each row is read this often, and one in kPackedSparsity terms is listed.
inline constexpr int64_t kPackedUses = 4;
inline constexpr int64_t kPackedSparsity = 25;

/// The sizes of panels and blocks that are read in place.
inline constexpr int64_t kUnpackedDepth = 32;
inline constexpr int64_t kUnpackedBlockBytes = 8192;
inline constexpr int64_t kUnpackedBlockRows = 1024;

/// Long rows that come from beyond L2 are added this many at a time, for the prefetcher's sake.
inline constexpr int64_t kDenseStreams = 8;

/// The cycles that it takes to list a term; to add 32 bytes of it from a list, and in a tile; and
/// to store an element of a transposed result. For 256 vectors and 2,048 square, lists take 3.7,
/// 11 and 28 ms with 3, 10 and 30% active, and tiles take 30.
inline constexpr double kListedTermCycles = 4;
inline constexpr double kListedRegisterCycles = 2;
inline constexpr double kTiledRegisterCycles = 0.7;
inline constexpr double kTurnedElementCycles = 2;

/// An accumulating per-synapse product adds its terms one at a time, up to this many a row.
inline constexpr int64_t kSingleTermsPerRow = 2;

/// Dot products are taken in pieces of this length, so that four rows stay in L1.
inline constexpr int64_t kDotPieceBytes = 2048;

/// This many vectors pass each row at a time. Pieces are copied for at least kPackedVectors:
/// 256 vectors and 2,048 square then take 32 ms, against 43.
inline constexpr int64_t kDotVectors = 96;
inline constexpr int64_t kPackedVectors = 24;

/// Picking one weight for an event takes as long as a dot product of this many bytes.
inline constexpr int64_t kPickedColumnBytes = 100;

/// A pull computes only the wanted results if they are under this share, and rows are this long.
/// For 8 vectors and 256 square, 12% take 4.4 us, 30% take 10, and all take 13.
inline constexpr double kMostWanted = 0.35;
inline constexpr int64_t kLeastWantedLength = 48;

}  // namespace ranvier::cpu::detail
