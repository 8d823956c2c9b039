// Every threshold of the CUDA backend. None has been measured: each follows from the reason beside
// it, for an H100 (132 multiprocessors, about 0.7 us for a round trip to device memory).
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::cuda::detail {

/// Threads in every block.
inline constexpr int kBlock = 256;

/// Independent loads that a thread issues before it waits. Generated entries also come in fours.
inline constexpr int kUnroll = 4;

/// A visit cuts long rows into parts only while each warp has at most this many words of events to
/// test, since every part tests them again.
inline constexpr int64_t kVisitTrips = 8;

/// Kernels may use as many registers as let this many blocks share a multiprocessor. Left to
/// itself, ptxas aims for 32 registers, and meets that by issuing the unrolled loads one after
/// another.
inline constexpr int kResidentBlocks = 4;

/// The same for kernels that draw a matrix: 80 registers. Within 64 they spill up to 40 bytes on
/// sm_90, as tools/kernel_resources.py shows.
inline constexpr int kDrawingBlocks = 3;

/// Blocks per multiprocessor. One resident wave suits short, latency-bound kernels. Those that read
/// a whole matrix take several, so that the last wave is a small share of the time.
inline constexpr int kOneWave = 6;
inline constexpr int kManyWaves = 32;

/// Rows are dealt to blocks in runs of about this many entries: four round trips for a block. A
/// population that fires together is thereby spread over the device.
inline constexpr int64_t kRunEntries = 4096;

/// Generated rows have no length until the device reads the probability; a run is one per warp.
inline constexpr int64_t kGeneratedRun = kBlock / 32;

/// A team is as wide as covers the mean row in one trip, and no narrower than this, which makes
/// each unrolled step of a short row half a memory sector.
inline constexpr int kNarrowestTeam = 4;

/// Rows are cut into pieces, which a second launch shares out. A piece is at least this many trips
/// of the team or block that reads it ...
inline constexpr int64_t kPieceTrips = 8;

/// ... and long enough that the queue needs no more places than this, or than one for each
/// kRowsPerPiece rows. So among many rows, only those of over 8 times the mean length are cut.
inline constexpr int64_t kLeastQueue = 16384;
inline constexpr int64_t kRowsPerPiece = 8;

/// The second launch costs about 2 us even when the queue is empty. Where the cost follows the
/// spikes, compressed rows get it only if one can be this long: about 100 us of one block's time.
inline constexpr int64_t kLongSparseRow = 131072;

/// A block sums a strip of this many dense columns, one trip for each active row.
inline constexpr int64_t kStrip = int64_t{kBlock} * kUnroll;

/// Dense rows are divided among blocks in slabs of at least this many. Each slab that has an event
/// costs one atomic addition per column.
inline constexpr int64_t kLeastSlab = 128;

/// In a large batch a block takes a tile of vectors, whose sums for one column have this many
/// bytes: 16 vectors of float32. A multiprocessor adds about 16 weights in the time in which the
/// second-level cache delivers one. So a row costs a tile about what it costs one vector, and a
/// row that is active in several of the tile's vectors costs that only once.
inline constexpr int kTileBytes = 64;

/// A tile's sums take 64 registers, so its kernel gets twice the usual number.
inline constexpr int kTiledBlocks = 2;
inline constexpr int kTiledRegisters = 128;

/// Tiles are used from this many vectors on, if they still make this many blocks: about one for
/// each multiprocessor. With fewer, single vectors finish sooner, since they use the whole device.
inline constexpr int64_t kLeastTiledBatch = 16;
inline constexpr int64_t kLeastTiledGrid = 128;

/// In a dense product of values, a lane loads this many bytes of each of its columns and vectors
/// before it multiplies: with its sums, 48 registers in float32 and 64 in float64.
inline constexpr int kPatchDepthBytes = 16;

/// Such a product's rows are cut into slabs until it has work for this many warps, which fill the
/// device, or until a lane would have fewer than kLeastPatchRows.
inline constexpr int64_t kPatchWarps = 2048;
inline constexpr int64_t kLeastPatchRows = 32;

/// A sparse pull looks at its `wanted` flags if it has up to this many vectors. Among more, a row
/// is nearly always wanted by one.
inline constexpr int64_t kMostSkippingBatch = 8;

/// Bits are packed by a warp's vote, not by a loop, when this many or more lie side by side.
inline constexpr int64_t kLeastVote = 16;

/// Compaction divides the rows into tiles of at least this many, so that short vectors take one
/// launch, and into at most kMostTiles, since each block adds up the counts of all.
inline constexpr int64_t kLeastTile = 1024;
inline constexpr int64_t kMostTiles = 1024;

// Fused loops.

/// A step of up to this many operations on elements runs in one block. A multiprocessor does that
/// in about the 2 us that a grid's barrier and its trips to the second-level cache would add.
inline constexpr int64_t kOneBlockWork = 400'000;

/// Trials are split into groups, a block for each, where that is estimated to be faster: a grid's
/// barrier counts as kOneBlockWork. A step of less work than this is too short to gain.
inline constexpr int64_t kLeastSplitWork = kOneBlockWork / 8;

/// Fewer groups than the first leave nearly all of the device idle. The second is eight waves.
inline constexpr int64_t kLeastGroups = 8;
inline constexpr int64_t kMostGroups = 1056;

/// The scratch memory that groups may add, mostly for each one's own gradient by the weights.
/// Zeroing it and adding it up take about 0.1 ms a call.
inline constexpr int64_t kGroupScratchBytes = 128 << 20;

/// Plans guess that one neuron in this many fires in a step: 40 Hz at 0.1 ms.
inline constexpr int64_t kNeuronsPerEvent = 256;

/// The rows of a step's events get no more threads than this for their own sake: half a device. So
/// the neurons decide the size of the blocks, and are spread over all of them.
inline constexpr int64_t kEventThreads = 1 << 16;

/// Registers that are left for a thread's arithmetic and addresses. The rest may hold state.
inline constexpr int kWorkingRegisters = 40;

/// An array in registers has at most this many elements in a thread, since its loops are unrolled.
inline constexpr int kMostRegisterTrips = 12;

/// A pass of up to this many operations computes up to kUnroll elements before it stores any, as
/// long as they load fewer than kLoadsInFlight values. With more, the COBA network spills.
inline constexpr int kShortPass = 64;
inline constexpr int kLoadsInFlight = 16;

/// Each block of a grid keeps its own copy of the constants that have up to this many bytes.
inline constexpr int64_t kCopiedBytes = 256;

/// Rows of a greater mean length are shared by the whole grid. That takes a barrier, which costs
/// about as much as the third trip of a warp along the row would.
inline constexpr int64_t kLongRow = 256;

/// A row is prefetched at every so many entries: 64 bytes of int32.
inline constexpr int64_t kPrefetchedEntries = 16;

/// Slices of up to this many bytes are prefetched a step ahead: a small part of the cache.
inline constexpr int64_t kPrefetchedSlice = 1 << 21;

/// A reduction with few results is cut until it has work for this many threads, or until a thread
/// would take fewer than kLeastFolded elements.
inline constexpr int64_t kFoldThreads = 1 << 17;
inline constexpr int64_t kLeastFolded = 16;

}  // namespace ranvier::cuda::detail
