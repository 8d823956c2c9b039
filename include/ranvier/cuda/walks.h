// The three ways through a stored sparse matrix, which the primitives share.
//
// A lane loads one element at a time, with adjacent lanes at adjacent entries and several loads in
// flight. A wider load would need aligned rows, and would spread a warp's atomic additions over
// more memory sectors.
#pragma once

#include "ranvier/cuda/tasks.h"

namespace ranvier::cuda::detail {

/// A count of entries still to come, as far as one trip can tell: comparing 32 bits is cheaper.
RANVIER_DEVICE int narrow(int64_t left) {
  return left < 0 ? 0 : static_cast<int>(smaller<int64_t>(left, int64_t{kBlock} * kUnroll));
}

/// An entry of an active row, and the value that made the row active.
template <class Sum>
struct Stop {
  Item item;
  Sum value;
  Link link;
};

/// The active rows of a block, with their entries laid end to end.
template <class Sum>
struct Line {
  int64_t start[kBlock + 1];  ///< Of each row in the line, then the line's length.
  int64_t to_entry[kBlock];   ///< From a place in the line to the matrix's entry.
  int64_t visit[kBlock];
  int32_t row[kBlock];
  Sum value[kBlock];

  /// The slot, from `slot` on and below `count`, that holds `place`. Among long rows it is nearly
  /// always this one or the next.
  RANVIER_DEVICE int find(int64_t place, int slot, int count) const {
    if (place < start[slot + 1]) return slot;
    if (place < start[++slot + 1]) return slot;
    RANVIER_ROLLED
    while (count - slot > 1) {
      const int middle = (slot + count) >> 1;
      if (start[middle] <= place) {
        slot = middle;
      } else {
        count = middle;
      }
    }
    return slot;
  }
};

/// For when few rows are wanted. Each thread tests one item with `wants(item, value&)`. The block
/// then goes through the line of the chosen rows together, so its threads are equally busy whether
/// the rows are short, long or mixed. Calls `visit(stops)` with kUnroll stops.
template <class K, class Wants, class Visit>
RANVIER_DEVICE void walk_active_rows(Job<K>& job, const Matrix<K>& matrix, const Wants& wants,
                                     const Visit& visit) {
  using Sum = typename K::Sum;
  auto& line = shared<Line<Sum>>();
  const Tasks<K> tasks(job, matrix);
  deal(tasks.count(), tasks.run_bits(), position().block, position().blocks, [&](int64_t number) {
    Sum value = 0;
    const Task task = tasks.take(number, true, [&](Item item) { return wants(item, value); });
    const bool is_active = task.span.size() > 0;
    if (!block_any(is_active)) return;
    // One scan adds up the entries and, in its low bits, the rows.
    constexpr int64_t kPerEntry = int64_t{2} * kBlock;
    const Prefix<uint64_t> sums =
        block_prefix<uint64_t>(is_active ? task.span.size() * kPerEntry + 1 : 0);
    const auto count = static_cast<int>(sums.total % kPerEntry);
    const auto length = static_cast<int64_t>(sums.total / kPerEntry);
    if (is_active) {
      const uint64_t own = sums.before % kPerEntry;
      line.start[own] = static_cast<int64_t>(sums.before / kPerEntry);
      line.to_entry[own] = task.span.begin - line.start[own];
      line.visit[own] = task.item.visit;
      line.row[own] = task.item.row;
      line.value[own] = value;
    }
    if (thread_index() == 0) line.start[count] = length;
    barrier();

    int slot = 0;
    for (int64_t first = thread_index(); first < length; first += int64_t{kBlock} * kUnroll) {
      const int left = narrow(length - first);
      int slots[kUnroll];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        if (u * kBlock < left) slot = line.find(first + int64_t{u} * kBlock, slot, count);
        slots[u] = slot;
      }
      Stop<Sum> stops[kUnroll];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const int at = slots[u];
        const int64_t entry = first + int64_t{u} * kBlock + line.to_entry[at];
        stops[u] = {{line.row[at], K::variant().batched ? line.visit[at] : 0},
                    line.value[at],
                    matrix.link(u * kBlock < left, line.row[at], entry)};
      }
      visit(stops);
    }
  });
}

/// With `batch_lanes` of 1, calls `sink.take(synapses)`. Otherwise the lanes of each set hold
/// different entries but stand for different vectors, so each lane's entries go to all in turn.
/// Lanes that have entries must come before those that have none.
template <class K, class Sink>
RANVIER_DEVICE void share_synapses(const Synapses<typename K::Sum>& own, Sink& sink,
                                   bool may_start_late = false) {
  const int lanes = K::variant().batch_lanes;
  if (lanes == 1) return sink.take(own);
  RANVIER_ROLLED
  for (int turn = 0; turn < lanes; ++turn) {
    const int source = (lane_index() & -lanes) + turn;
    Synapses<typename K::Sum> theirs = own;
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      theirs.target[u] = shuffle(own.target[u], source);
      if (!K::variant().shared_weight) theirs.weight[u] = shuffle(own.weight[u], source);
    }
    if (!may_start_late && ballot(theirs.target[0] != kNoTarget) == 0) return;
    sink.take(theirs);
  }
}

/// The vector that this lane stands for during a visit. It may be past the last.
template <class K>
RANVIER_DEVICE int64_t vector_of(int64_t visit) {
  const int lanes = K::variant().batch_lanes;
  return K::variant().batched ? visit * lanes + (lane_index() & (lanes - 1)) : 0;
}

/// This lane's entries of one trip along a row: `first`, and those a team's width apart.
template <class K>
RANVIER_DEVICE Synapses<typename K::Sum> read_trip(const Job<K>& job, const Matrix<K>& matrix,
                                                   int32_t row, int64_t first, int left) {
  const Variant v = K::variant();
  // Pulling one vector of events leaves most weights unread, which halves the bytes that move.
  const bool screens = is_sparse(v.by_col.read.reading) && !v.batched && !v.shared_weight;
  Link links[kUnroll];
  Synapses<typename K::Sum> synapses;
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    const int ahead = u * v.team_lanes;
    links[u] = matrix.link(ahead < left, row, first + ahead);
    synapses.target[u] = links[u].target;
    if (!screens) synapses.weight[u] = matrix.weight(links[u]);
  }
  issue_loads();
  if (!screens) return synapses;
  typename K::Sum values[kUnroll];
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    values[u] = links[u].target != kNoTarget ? job.by_col().at(0, links[u].target) : 0;
  }
  issue_loads();
  RANVIER_UNROLL
  for (int u = 0; u < kUnroll; ++u) {
    links[u].has_place = values[u] != 0;
    if (values[u] == 0) synapses.target[u] = kNoTarget;
    synapses.weight[u] = matrix.weight(links[u]);
  }
  issue_loads();
  return synapses;
}

/// Whether any vector of a pull's visit wants the row's result.
template <class K>
RANVIER_DEVICE bool is_wanted(const Job<K>& job, Item item) {
  const Variant v = K::variant();
  bool found = !v.skips;
  for (int lane = 0; v.skips && lane < v.batch_lanes; ++lane) {
    const int64_t vector = item.visit * v.batch_lanes + lane;
    found |= vector < job.batch() && job.wants(job.sum_shape().offset(vector, item.row));
  }
  return found;
}

/// For when most rows are wanted. A team of `team_lanes` lanes goes along each, and feeds a Sink:
///
///   Sink(job, row, vector)   one for each lane; the row may be kNoTarget
///   take(synapses)
///   finish()                 called by the whole warp
template <class K, class Sink>
RANVIER_DEVICE void walk_all_rows(Job<K>& job) {
  const Matrix<K> matrix(job);
  const Tasks<K> tasks(job, matrix);
  const uint32_t lanes = K::variant().team_lanes;
  const uint32_t lane = lane_index() % lanes;
  // Both loops run for as long as any team of the warp needs them to.
  for (int64_t number = grid_thread() / lanes; ballot(number < tasks.count()) != 0;
       number += grid_threads() / lanes) {
    const Task task =
        tasks.take(number, lane == 0, [&](Item item) { return is_wanted(job, item); });
    Sink sink(job, task.item.row, vector_of<K>(task.item.visit));
    for (int64_t first = task.span.begin + lane; ballot(first < task.span.end) != 0;
         first += int64_t{lanes} * kUnroll) {
      share_synapses<K>(read_trip(job, matrix, task.item.row, first, narrow(task.span.end - first)),
                        sink);
    }
    sink.finish();
  }
}

/// For coordinates: calls `visit(entry, row)` for each entry, on `batch_lanes` adjacent lanes.
template <class K, class Visit>
RANVIER_DEVICE void walk_coordinates(Job<K>& job, const Matrix<K>& matrix, const Visit& visit) {
  const uint32_t lanes = K::variant().batch_lanes;
  const int64_t stride = grid_threads() / lanes;
  for (int64_t first = grid_thread() / lanes; first < job.args.entries; first += stride * kUnroll) {
    int32_t rows[kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      rows[u] = matrix.row_of(first + u * stride < job.args.entries, first + u * stride);
    }
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      if (rows[u] != kNoTarget) visit(first + u * stride, rows[u]);
    }
  }
}

}  // namespace ranvier::cuda::detail
