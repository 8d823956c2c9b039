// Pushes and plasticity in a fused loop, started by the threads that own the events.
//
// The built-in kernels read events from memory and share them out across a block. Here an event is
// tested by its owner, who has just computed it, so it needs neither memory nor a barrier. Short
// rows are then walked by the owner's warp. Long rows are listed, and after a barrier the whole
// grid shares them. G is a Grid, and K the product's kind.
//
// Events are numbered in the order of their memory, through all groups.
#pragma once

#include "ranvier/cuda/kernels.h"
#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::fuse {

inline constexpr int64_t kNoEvent = -1;

/// The sum that a push with the outlet kTally stands for.
RANVIER_DEVICE float weigh(uint32_t tally, float weight) {
  if (tally >= gpu::kFaultyTally) return gpu::not_a_number<float>();
  return tally == 0 ? 0 : static_cast<float>(tally) * weight;
}

/// Elements kBegin to kEnd of an array are the events, and `test(trip, i)` tells if one is active.
/// Calls `visit(event)` on the whole warp until each lane has given all that it owns.
template <class G, int64_t kBegin, int64_t kEnd, class Test, class Visit>
RANVIER_DEVICE void for_own_events(const Test& test, const Visit& visit) {
  constexpr auto kFirst = static_cast<uint32_t>(kBegin / G::kAll);
  constexpr auto kTrips = static_cast<uint32_t>(ceil_div<int64_t>(kEnd, G::kAll)) - kFirst;
  constexpr uint32_t kAtOnce = gpu::smaller<uint32_t>(kTrips, gpu::kMostRegisterTrips);
  for (uint32_t first = kFirst; first < kFirst + kTrips; first += kAtOnce) {
    uint32_t active = 0;
    RANVIER_UNROLL
    for (uint32_t k = 0; k < kAtOnce; ++k) {
      const uint32_t i = (first + k) * G::kAll + G::thread();
      const bool exists = G::template has_trip<kEnd>(first + k) && i + 1 > kBegin;
      if (exists && test(first + k, i)) active |= 1U << k;
    }
    for (; gpu::ballot(active != 0) != 0; active &= active - 1) {
      visit(active == 0 ? kNoEvent
                        : (first + gpu::lowest_bit(active)) * G::kAll + G::thread() - kBegin);
    }
  }
}

template <class K>
RANVIER_DEVICE gpu::Job<K> job_of(const gpu::Arguments& args, int64_t event) {
  return {args, K::variant().grouped ? event / (args.rows * args.visits) : 0};
}

template <class K>
RANVIER_DEVICE gpu::Item item_of(gpu::Job<K>& job, int64_t event) {
  if (event == kNoEvent) return {gpu::kNoTarget, 0};
  return gpu::Items<K>(
      job)[K::variant().grouped ? event % (job.args.rows * job.args.visits) : event];
}

/// A team of kLanes lanes makes the trips `part`, `part + parts` and so on along an event's row.
/// The whole warp calls, with events of one group.
template <class K, int kLanes>
RANVIER_DEVICE void walk_event(const gpu::Arguments& args, int64_t event, int64_t part,
                               int64_t parts) {
  constexpr int64_t kTrip = int64_t{kLanes} * gpu::kUnroll;
  gpu::Job<K> job = job_of<K>(args, event);
  const gpu::Matrix<K> matrix(job, /*checks_ends=*/part == 0);
  const gpu::Item item = item_of(job, event);
  const Span span = event == kNoEvent ? Span{0, 0} : matrix.span(item.row);
  RANVIER_ROLLED
  for (int64_t first = span.begin + part * kTrip + gpu::lane_index() % kLanes; first < span.end;
       first += parts * kTrip) {
    const int left = gpu::narrow(span.end - first);
    gpu::Stop<typename K::Sum> stops[gpu::kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < gpu::kUnroll; ++u) {
      stops[u] = {item, 1, matrix.link(u * kLanes < left, item.row, first + u * kLanes)};
    }
    if (K::variant().weights == DType::kNone) {
      gpu::Pairing<K>(job).take(stops);
    } else {
      gpu::push_stops(job, matrix, stops);
    }
  }
  job.report_faults();
}

/// Each warp walks the rows of its own events, as many at once as it has teams of kLanes.
template <class G, class K, int64_t kBegin, int64_t kEnd, int kLanes, class Test>
RANVIER_DEVICE void walk_own_events(const gpu::Arguments& args, const Test& test) {
  for_own_events<G, kBegin, kEnd>(test, [&](int64_t own) {
    uint32_t waiting = gpu::ballot(own != kNoEvent);
    // Rows that must wait for their turn are on their way meanwhile.
    if (own != kNoEvent && gpu::bit_count(waiting) > kWarp / kLanes) {
      gpu::Job<K> job = job_of<K>(args, own);
      gpu::Matrix<K>(job, /*checks_ends=*/false).prefetch_row(item_of(job, own).row);
    }
    RANVIER_ROLLED
    while (waiting != 0) {
      uint32_t ours = 0;
      RANVIER_UNROLL
      for (int team = 0; team < kWarp / kLanes; ++team) {
        if (team == gpu::lane_index() / kLanes) ours = waiting;
        waiting &= waiting - 1;
      }
      const int32_t event =
          gpu::shuffle(static_cast<int32_t>(own), ours != 0 ? gpu::lowest_bit(ours) : 0);
      walk_event<K, kLanes>(args, ours != 0 ? event : kNoEvent, 0, 1);
    }
  });
}

template <class G, int64_t kBegin, int64_t kEnd, class Test>
RANVIER_DEVICE void list_own_events(Step step, uint32_t* counts, uint32_t* list, const Test& test) {
  if (G::thread() == 0) counts[(step.count + 1) & (kListCounts - 1)] = 0;
  for_own_events<G, kBegin, kEnd>(test, [&](int64_t own) {
    if (own == kNoEvent) return;
    list[gpu::atomic_add(counts + (step.count & (kListCounts - 1)), 1U)] =
        static_cast<uint32_t>(own);
  });
}

/// Each listed row gets an equal number of warps. Warps are numbered across the blocks, so that
/// the first few trips of a few rows already reach every multiprocessor.
template <class G, class K>
RANVIER_DEVICE void walk_listed_events(const gpu::Arguments& args, Step step,
                                       const uint32_t* counts, const uint32_t* list) {
  constexpr uint32_t kWarps = G::kAll / kWarp;
  const uint32_t count = counts[step.count & (kListCounts - 1)];
  if (count == 0) return;
  const uint32_t parts = count < kWarps ? kWarps / count : 1;
  RANVIER_ROLLED
  for (uint32_t unit = gpu::warp_index() * G::kBlocks + G::block(); unit < count * parts;
       unit += kWarps) {
    walk_event<K, kWarp>(args, list[unit % count], unit / count, parts);
  }
}

}  // namespace ranvier::fuse
