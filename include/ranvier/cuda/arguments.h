// What the host tells a kernel: a Variant when it is compiled, and Arguments when it is launched.
//
// Kernels are templates over a kind K, which has a type `K::Sum` and a function `K::variant()`. For
// a GPU that function is a constant, so every test of it folds away and only one variant's code is
// left. Under the emulator it is a variable, and one instantiation runs all variants.
#pragma once

#include "ranvier/core/generated.h"
#include "ranvier/core/vectors.h"

namespace ranvier::cuda::detail {

struct OperandKind {
  DType dtype = DType::kNone;
  Reading reading = Reading::kValues;
  BatchAxis batch_axis = BatchAxis::kFirst;
};

/// An operand as it is given, and as the main kernel reads it. The two differ if it is staged: the
/// first kernel then rewrites it into scratch memory, as bits or as batch-last sums.
struct OperandKinds {
  OperandKind given;
  OperandKind read;
  bool staged = false;
};

/// Where the main kernel's terms go.
enum class Outlet : uint8_t {
  kAdd,    ///< Added atomically to the result.
  kStage,  ///< Added atomically to sums in scratch memory, which the last kernel rounds.
  kCount,  ///< The same with a weight of 1. The last kernel applies the shared weight.
  kStore,  ///< Written to the result by the one thread that owns the element.
  kSlabs,  ///< Written to each slab's own sums in scratch memory, which the last kernel adds up.
  kTally,  ///< Counted in the result's words, as uint32. A fused loop weighs them as it reads them.
};

/// Added to every tally of a product that has a fault. Counts stay below it.
inline constexpr uint32_t kFaultyTally = 1U << 31;

/// Every field is one byte, and a byte-wise comparison tells variants apart. An array that is not
/// there has the type kNone.
struct Variant {
  DType indices = DType::kNone;
  DType indptr = DType::kNone;
  DType row_indices = DType::kNone;
  DType permutation = DType::kNone;
  DType delays = DType::kNone;
  DType step = DType::kNone;
  DType weights = DType::kNone;
  DType result = DType::kNone;
  OperandKinds by_row;
  OperandKinds by_col;
  Draw draw = Draw::kNone;
  bool shared_weight = false;
  bool transposed = false;  ///< A dense matrix, read by columns.
  bool listed = false;      ///< There is a list of active rows.
  bool skips = false;       ///< There are flags of the results that are wanted.
  bool splits = false;      ///< Long rows are cut into pieces.
  bool grouped = false;     ///< There may be more groups than one ...
  bool batched = false;     ///< ... or another number of vectors than one.
  BatchAxis batch_axis = BatchAxis::kFirst;
  BatchAxis sum_axis = BatchAxis::kFirst;
  Outlet outlet = Outlet::kAdd;
  bool accumulate = false;
  bool bounded = false;
  bool clipped = false;     ///< Only what the main kernel changes may leave the bounds.
  bool clears = false;      ///< The first kernel zeroes the outlet.
  bool fused = false;       ///< Part of a fused loop, whose arrays may change and lie on the chip.
  uint8_t team_lanes = 1;   ///< Lanes that share a row.
  uint8_t batch_lanes = 1;  ///< Adjacent lanes that take one vector each.

  RANVIER_HOST_DEVICE constexpr bool stages_sums() const {
    return outlet == Outlet::kStage || outlet == Outlet::kCount || outlet == Outlet::kSlabs;
  }
  RANVIER_HOST_DEVICE constexpr bool clips_all() const { return bounded && !clipped; }
  RANVIER_HOST_DEVICE constexpr bool counts() const {
    return outlet == Outlet::kCount || outlet == Outlet::kTally;
  }
};

/// One array for each group.
struct Array {
  void* data = nullptr;
  int64_t group_bytes = 0;
};

struct OperandArrays {
  Array given;
  Array read;
  int64_t read_batch = 1;  ///< Staged sums are padded with zeros to a multiple of four vectors.
};

/// The start of a group's scratch memory. The first kernel zeroes it.
struct Counters {
  unsigned long long pieces;
  unsigned long long fault;  ///< The `stamp` of the last run that had one.
};

/// Part of a long row, waiting for the second launch.
struct Piece {
  int64_t item;
  Span span;
};

struct Arguments {
  int64_t rows = 0, cols = 0, entries = 0, batch = 1, groups = 1;
  int64_t places = 0;     ///< What the values of a permutation must be below.
  int64_t fan_out = 0;    ///< Of fixed and dense rows.
  int64_t slots = 1;      ///< Of a delay ring ...
  int64_t slot_cols = 0;  ///< ... and the columns in each.
  int64_t shortest_delay = 0, longest_delay = 0;
  int64_t is_shard = 0;     ///< Whether the generator has a GeneratedOrigin.
  int64_t neurons = 0;      ///< In each vector of the result.
  int64_t result_size = 0;  ///< Of one group.

  /// A row is visited this often: once for each vector, each set of `batch_lanes` vectors, or all.
  int64_t visits = 1;
  int64_t piece_length = 0;
  int64_t queue_length = 0;
  /// Differs between the steps of a fused loop, which therefore need not zero the counters.
  unsigned long long stamp = 1;

  // These three belong to one launch.
  int64_t run_bits = 0;  ///< Rows are dealt to blocks in runs of 2^run_bits.
  int64_t parts = 1;     ///< Slabs of a dense matrix, slices of generated rows, or tiles.
  int64_t reads_queue = 0;

  Array indices, indptr, row_indices, permutation, delays, step, weights, generator;
  Array active_rows, active_count, bounds, wanted;
  OperandArrays by_row, by_col;
  Array result, second_result;
  Array counters, queue, sums, row_marks;  ///< In scratch memory.
};

}  // namespace ranvier::cuda::detail
