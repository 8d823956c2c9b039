// The thresholds of the recurrences. Row E times those of the CPU together. Each of the GPU's
// follows from its reason.
#pragma once

#include <cstdint>

namespace ranvier::rnn::detail {

/// Elements below which waking a thread costs more than it saves.
inline constexpr int64_t kLeastShared = 1 << 15;

/// Bytes of each row that a strip takes: few enough that its weights and their cotangents stay in
/// L1.
inline constexpr int64_t kStripBytes = 512;

/// Steps between a prefetch and its use.
inline constexpr int64_t kAhead = 6;

/// A product is computed in patches of this many rows, and of at most this many columns.
inline constexpr int kPatchRows = 6;
inline constexpr int kPatchColumns = 64;

/// Steps in a stretch. More would push a head's weights out of L2.
inline constexpr int64_t kStretch = 8 * int64_t{kPatchRows};

/// About two for each multiprocessor of an H100. It is fixed, so results are the same on any GPU.
inline constexpr int64_t kEnoughBlocks = 256;
/// Kernels loop over any further tasks.
inline constexpr int64_t kMostBlocks = 65536;
/// Eight floats fill a sector of memory; fewer lanes waste the rest of it.
inline constexpr int kLeastLanes = 8;
/// Windows, or steps of a wide scan, in a chunk: enough that the launches cost less than the chunk.
inline constexpr int64_t kChunk = 16;

}  // namespace ranvier::rnn::detail
