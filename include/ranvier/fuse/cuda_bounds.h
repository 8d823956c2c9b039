// Bounds on the weights of a fused loop.
//
// Where only bounded updates change a carry, each clips just the weights that it changes. The rest
// need a pass in the first step, and whenever the bounds differ from those of the update before.
#pragma once

#include "ranvier/cuda/stages.h"
#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::fuse {

/// Follows such an update. `last` has the kCount bounds of the last pass. It changes only between
/// the two barriers, so all threads decide alike.
template <class G, class K, int64_t kCount>
RANVIER_DEVICE void clip_if_bounds_changed(G& grid, Step step, const gpu::Arguments& args,
                                           typename K::Sum* last) {
  const gpu::Job<K> first_group(args, 0);
  const auto bound = [&](int64_t i) {
    return first_group.number(args.bounds, K::variant().result, i);
  };
  bool differs = step.count == 0;
  for (int64_t i = gpu::lane_index(); i < kCount && !differs; i += kWarp) {
    differs = bound(i) != last[i];
  }
  if (gpu::ballot(differs) == 0) return;
  grid.barrier();
  G::template for_own<kCount, false>([&](auto /*trip*/, auto i) { last[i] = bound(i); });
  gpu::for_each_group<K>(args, [](auto& job) { gpu::finish_result(job, /*clips=*/true); });
  grid.barrier();
}

}  // namespace ranvier::fuse
