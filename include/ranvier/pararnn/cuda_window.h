// A block's share of a recurrence: a few adjacent channels, over a window of steps.
//
// Adjacent threads take adjacent channels, so that their loads coalesce. The threads of one channel
// are its *slots*, in the order of the scan. All threads of the block must call each member.
#pragma once

#include "ranvier/cuda/device.h"
#include "ranvier/pararnn/affine.h"

namespace ranvier::rnn::detail {

using cuda::detail::barrier, cuda::detail::kBlock, cuda::detail::kWarp, cuda::detail::kWarps;
using cuda::detail::lane_index, cuda::detail::position, cuda::detail::shared, cuda::detail::smaller;
using cuda::detail::thread_index, cuda::detail::warp_index;

/// Consecutive steps that a thread keeps in registers.
inline constexpr int kRun = 4;

template <class Item>
RANVIER_DEVICE Item shuffle_words(const Item& item, int source_lane) {
  constexpr int kWords = sizeof(Item) / sizeof(uint32_t);
  auto words = bit_cast<Vector<uint32_t, kWords>>(item);
  RANVIER_UNROLL
  for (uint32_t& word : words.of) word = cuda::detail::shuffle(word, source_lane & (kWarp - 1));
  return bit_cast<Item>(words);
}

template <class Item>
struct Scanned {
  Item before;  ///< Of the channel's earlier slots.
  Item total;
};

struct Window {
  int lanes;  ///< Channels in a block: a power of two, up to a warp.

  RANVIER_HOST_DEVICE int64_t steps() const { return int64_t{kBlock} / lanes * kRun; }
  RANVIER_HOST_DEVICE int64_t tiles(int64_t channels) const {
    return ceil_div<int64_t>(channels, lanes);
  }
  RANVIER_DEVICE int lane() const { return thread_index() & (lanes - 1); }
  RANVIER_DEVICE int slot() const { return thread_index() / lanes; }

  /// `join(earlier, later)` is associative, and `none` is neutral to it.
  template <class Item, class Join>
  RANVIER_DEVICE Scanned<Item> scan(Item through, const Item& none, const Join& join) const {
    RANVIER_ROLLED
    for (int distance = lanes; distance < kWarp; distance *= 2) {
      const Item earlier = shuffle_words(through, lane_index() - distance);
      if (lane_index() >= distance) through = join(earlier, through);
    }
    const Item in_warp = shuffle_words(through, lane_index() - lanes);
    auto& totals = shared<Vector<Item, kWarps * kWarp>>().of;
    barrier();  // The scan before has read its totals.
    if (lane_index() >= kWarp - lanes) totals[warp_index() * kWarp + lane()] = through;
    barrier();
    Scanned<Item> result{none, totals[lane()]};
    RANVIER_ROLLED
    for (int warp = 1; warp < kWarps; ++warp) {
      if (warp == warp_index()) result.before = result.total;
      result.total = join(result.total, totals[warp * kWarp + lane()]);
    }
    if (lane_index() >= lanes) result.before = join(result.before, in_warp);
    return result;
  }

  /// Scans the runs of maps that the slots hold.
  template <class Map>
  RANVIER_DEVICE Scanned<Map> compose(const Map (&run)[kRun]) const {
    Map own = run[0];
    RANVIER_UNROLL
    for (int i = 1; i < kRun; ++i) own = run[i].after(own);
    return scan(own, Map::identity(), [](const Map& a, const Map& b) { return b.after(a); });
  }

  /// Of values that are not negative.
  template <class T>
  RANVIER_DEVICE T largest(T value) const {
    return scan(value, T{0}, [](T a, T b) { return a < b ? b : a; }).total;
  }

  /// The item of the slot before, or `first`; and as the total, that of the last slot.
  template <class Item>
  RANVIER_DEVICE Scanned<Item> shift(const Item& item, const Item& first) const {
    auto& items = shared<Vector<Item, kBlock>>().of;
    barrier();
    items[thread_index()] = item;
    barrier();
    return {slot() == 0 ? first : items[thread_index() - lanes], items[kBlock - lanes + lane()]};
  }
};

}  // namespace ranvier::rnn::detail
