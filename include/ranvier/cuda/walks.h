// The three ways through a stored sparse matrix, which the primitives share.
#pragma once

#include "ranvier/cuda/tasks.h"

namespace ranvier::cuda::detail {

/// An entry of an active row, and the value that made the row active.
template <class Sum>
struct Stop {
  Item item;
  Sum value;
  Link link;
};

/// For when few rows are wanted. Each thread tests one item with `wants(item, value&)`. The block
/// then lays the chosen rows end to end and goes through their entries together, so its threads are
/// equally busy whether the rows are short, long or mixed. Calls `visit(stops)` with kUnroll stops.
template <class K, class Wants, class Visit>
RANVIER_DEVICE void walk_active_rows(Job<K>& job, const Matrix<K>& matrix, const Wants& wants,
                                     const Visit& visit) {
  using Sum = typename K::Sum;
  struct Line {
    int64_t start[kBlock + 1];  // Of each thread's row in the line, then the line's length.
    int64_t to_entry[kBlock];   // From a place in the line to the matrix's entry.
    int64_t visit[kBlock];
    int32_t row[kBlock];
    Sum value[kBlock];
  };
  auto& line = shared<Line>();
  const Tasks<K> tasks(job, matrix);
  const int own = thread_index();
  deal(tasks.count(), tasks.run_bits(), position().block, position().blocks, [&](int64_t number) {
    Sum value = 0;
    const Task task = tasks.take(number, true, [&](Item item) { return wants(item, value); });
    if (!block_any(task.span.size() > 0)) return;
    const auto [start, length] = block_prefix(task.span.size());
    line.start[own] = start;
    if (own == 0) line.start[kBlock] = length;
    line.to_entry[own] = task.span.begin - start;
    line.visit[own] = task.item.visit;
    line.row[own] = task.item.row;
    line.value[own] = value;
    barrier();

    int slot = 0;
    for (int64_t first = own; first < length; first += int64_t{kBlock} * kUnroll) {
      int slots[kUnroll];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const int64_t place = first + int64_t{u} * kBlock;
        if (place < length && place >= line.start[slot + 1]) {
          slot = 0;  // Finds the last row that starts at or before `place`.
          RANVIER_UNROLL
          for (int step = kBlock / 2; step > 0; step /= 2) {
            if (line.start[slot + step] <= place) slot += step;
          }
        }
        slots[u] = slot;
      }
      Stop<Sum> stops[kUnroll];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const int64_t place = first + int64_t{u} * kBlock;
        const int at = slots[u];
        stops[u] = {{line.row[at], K::variant().batched ? line.visit[at] : 0},
                    line.value[at],
                    matrix.link(place < length, line.row[at], place + line.to_entry[at])};
      }
      visit(stops);
    }
  });
}

/// With `batch_lanes` of 1, calls `sink.take(synapses)`. Otherwise the lanes of each set hold
/// different entries but stand for different vectors, so each lane's entries go to all in turn.
/// Lanes that have entries must come before those that have none.
template <class K, class Sink>
RANVIER_DEVICE void share_synapses(const Synapses<typename K::Sum>& own, Sink& sink) {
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
    if (ballot(theirs.target[0] != kNoTarget) == 0) return;
    sink.take(theirs);
  }
}

/// The vector that this lane stands for during a visit. It may be past the last.
template <class K>
RANVIER_DEVICE int64_t vector_of(int64_t visit) {
  const int lanes = K::variant().batch_lanes;
  return K::variant().batched ? visit * lanes + (lane_index() & (lanes - 1)) : 0;
}

/// For when all rows are wanted. A team of `team_lanes` lanes goes along each, and feeds a Sink:
///
///   Sink(job, row, vector)   one for each lane; the row may be kNoTarget
///   Sink::screens()          whether to ask `wants(target)` before loading a weight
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
    const auto [item, span] = tasks.take(number, lane == 0, [](Item) { return true; });
    Sink sink(job, item.row, vector_of<K>(item.visit));
    for (int64_t first = span.begin + lane; ballot(first < span.end) != 0;
         first += int64_t{lanes} * kUnroll) {
      Link links[kUnroll];
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const int64_t entry = first + int64_t{u} * lanes;
        links[u] = matrix.link(entry < span.end, item.row, entry);
      }
      Synapses<typename K::Sum> synapses;
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        const bool is_wanted = !Sink::screens() || sink.wants(links[u].target);
        synapses.target[u] = is_wanted ? links[u].target : kNoTarget;
        synapses.weight[u] = matrix.weight(is_wanted ? links[u].place : 0);
      }
      share_synapses<K>(synapses, sink);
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
