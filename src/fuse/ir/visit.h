// A visit: the per-synapse stage, which applies a rule to the synapses of active neurons.
//
// The rule is the node's one region. It sees `lanes` synapses at once, along the first axis of its
// arguments and results, and must treat each by itself. Nothing else of a matrix is read.
#pragma once

#include <cstdint>
#include <vector>

namespace ranvier::fuse {

struct Visit {
  /// Which element of an operand a synapse reaches.
  enum class Side : uint8_t {
    kSynapse,  ///< Its own. A result replaces it; on any other side it is added, in a fixed order.
    kRow,
    kCol,
    kRing,   ///< Its column's, in row (step + delay) mod `slots` of a ring.
    kWhole,  ///< The only one. The region gets it once, without an axis of lanes.
  };

  struct Use {
    int operand;
    Side side;
  };

  int64_t rows = 0, cols = 0, entries = 0;
  /// Independent visits of one shape. An operand holds each one's array, or one for all.
  int64_t groups = 1;
  int64_t lanes = 1;
  int64_t slots = 1;
  /// Whether the events are those of the columns. Every index is then read.
  bool is_by_col = false;
  /// Of a dense matrix: whether its synapses lie column after column.
  bool is_transposed = false;

  /// Positions among the operands, or -1. Events are bools, and the others integers. Without
  /// `indptr` all rows are equally long, and without `indices` they are dense. Entry p is the
  /// synapse `permutation[p]`, which must not repeat. Delays go from 1 to `slots`.
  int events = -1, indptr = -1, indices = -1, permutation = -1, delays = -1, step = -1;

  /// One for each argument of the region.
  std::vector<Use> reads;
  /// One for each result of the region. Result k changes operand k.
  std::vector<Side> writes;

  int64_t event_count() const { return is_by_col ? cols : rows; }
  int64_t mean_row() const { return rows > 0 ? entries / rows : 0; }

  /// The elements on that side, in one group.
  int64_t count(Side side) const {
    const int64_t counts[] = {entries, rows, cols, slots * cols, 1};
    return counts[static_cast<int>(side)];
  }
};

/// The distance between two groups' arrays of `own` elements, in an operand of `size`.
inline int64_t group_stride(int64_t size, int64_t own) { return size == own ? 0 : own; }

}  // namespace ranvier::fuse
