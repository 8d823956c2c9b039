// Reductions of a fused loop on a GPU. Each combines its terms in an order that the plan fixes,
// so no result depends on which thread runs first. G is a Grid.
#pragma once

#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::fuse {

/// Narrow integers travel as int.
template <class T>
RANVIER_DEVICE T from_lane(T value, int lane) {
  return static_cast<T>(gpu::shuffle(+value, lane));
}

/// Every lane gets the same bits.
template <class Sum, class Combine>
RANVIER_DEVICE Sum fold_warp(Sum sum, const Combine& combine) {
  RANVIER_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    sum = combine(sum, from_lane(sum, gpu::lane_index() ^ distance));
  }
  return from_lane(sum, 0);
}

/// Each thread folds what it owns. Stores one partial result for each block, or for each warp if
/// there is only one block.
template <class G, int64_t kSize, bool kUnrolled, class Sum, class Combine, class Element,
          class Store>
RANVIER_DEVICE void fold_own(Sum identity, const Combine& combine, const Element& element,
                             const Store& store) {
  Sum sum = identity;
  G::template for_own<kSize, kUnrolled>(
      [&](auto trip, auto i) { sum = combine(sum, static_cast<Sum>(element(trip, i))); });
  sum = fold_warp(sum, combine);
  const int lane = gpu::lane_index();
  if constexpr (G::kBlocks == 1) {
    if (lane == 0) store(gpu::warp_index(), sum);
  } else {
    struct WarpSums {
      Sum of[kWarp];
    };
    auto& sums = gpu::shared<WarpSums>();
    gpu::barrier();
    if (lane == 0) sums.of[gpu::warp_index()] = sum;
    gpu::barrier();
    if (gpu::warp_index() > 0) return;
    sum = fold_warp(lane < G::kThreads / kWarp ? sums.of[lane] : identity, combine);
    if (lane == 0) store(G::block(), sum);
  }
}

/// Each thread gets the fold of all kSize elements.
template <class G, int64_t kSize, class Sum, class Combine, class Element, class Store>
RANVIER_DEVICE void fold_everywhere(Sum sum, const Combine& combine, const Element& element,
                                    const Store& store) {
  for (int i = gpu::lane_index(); i < kSize; i += kWarp) sum = combine(sum, element(0, i));
  store(0, fold_warp(sum, combine));
}

/// Folds each run of 32 elements, which one warp owns. This packs bits, for one.
template <class G, int64_t kSize, bool kUnrolled, class Sum, class Combine, class Element,
          class Store>
RANVIER_DEVICE void fold_runs(Sum /*identity*/, const Combine& combine, const Element& element,
                              const Store& store) {
  G::template for_own<kSize, kUnrolled>([&](auto trip, auto i) {
    const Sum sum = fold_warp(static_cast<Sum>(element(trip, i)), combine);
    if (gpu::lane_index() == 0) store(i / kWarp, sum);
  });
}

/// Folds the middle axis of (outer, kLength, kInner) elements into (kParts, kResults), with a team
/// of one thread or one warp for each.
template <class G, int64_t kResults, int64_t kLength, int64_t kInner, int64_t kParts, int kLanes,
          class Sum, class Combine, class Element, class Store>
RANVIER_DEVICE void fold_axis(Sum identity, const Combine& combine, const Element& element,
                              const Store& store) {
  using Index = decltype(G::template narrowed<kResults*(kLength + 1)>(0));
  const Index lane = G::thread() % kLanes;
  for (Index unit = G::thread() / kLanes; unit < kParts * kResults; unit += G::kAll / kLanes) {
    const Index result = unit % Index{kResults};
    const Index start = result / Index{kInner} * Index{kLength * kInner} + result % Index{kInner};
    Sum sum = identity;
    for (Index k = unit / Index{kResults} * kLanes + lane; k + 1 <= kLength; k += kParts * kLanes) {
      sum = combine(sum, static_cast<Sum>(element(0, start + k * Index{kInner})));
    }
    if constexpr (kLanes > 1) sum = fold_warp(sum, combine);
    if (lane == 0) store(unit, sum);
  }
}

}  // namespace ranvier::fuse
