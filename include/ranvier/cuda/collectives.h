// Sums, scans and bit packing, over a warp, a block or a grid. All of its threads must call.
#pragma once

#include "ranvier/cuda/device.h"

namespace ranvier::cuda::detail {

/// The sum over the lanes of a team that lie a multiple of `stride` from this one. A team is
/// `width` adjacent lanes; both numbers are powers of two.
template <class T>
RANVIER_DEVICE T team_sum(T value, int width, int stride) {
  RANVIER_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance >= stride && distance < width) value += shuffle(value, lane_index() ^ distance);
  }
  return value;
}

template <class T>
struct Prefix {
  T before;  ///< The sum over lower threads.
  T total;
};

template <class T>
RANVIER_DEVICE Prefix<T> warp_prefix(T value) {
  T through = value;
  RANVIER_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T lower = shuffle(through, (lane_index() - distance) & (kWarp - 1));
    if (lane_index() >= distance) through += lower;
  }
  return {through - value, shuffle(through, kWarp - 1)};
}

/// Starts with a barrier, so shared memory that the block read before may be written afterwards.
template <class T>
RANVIER_DEVICE Prefix<T> block_prefix(T value) {
  struct WarpTotals {
    T of[kWarps];
  };
  auto& totals = shared<WarpTotals>();
  const Prefix<T> in_warp = warp_prefix(value);
  barrier();
  if (lane_index() == 0) totals.of[warp_index()] = in_warp.total;
  barrier();
  Prefix<T> in_block{in_warp.before, 0};
  RANVIER_UNROLL
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp < warp_index()) in_block.before += totals.of[warp];
    in_block.total += totals.of[warp];
  }
  return in_block;
}

/// The items that a block's threads chose to keep, in thread order, until the next `keep_if`.
template <class Item>
struct Kept {
  int count;

  /// Through a stored pointer, the compiler would not see that this is shared memory.
  RANVIER_DEVICE Item& operator[](uint32_t i) const { return shared<Items>().of[i]; }

 private:
  struct Items {
    Item of[kBlock];
  };
};

template <class Item>
RANVIER_DEVICE Kept<Item> keep_if(bool keep, const Item& item) {
  if (!block_any(keep)) return {0};
  const Prefix<int> place = block_prefix<int>(keep ? 1 : 0);
  const Kept<Item> kept{place.total};
  if (keep) kept[place.before] = item;
  barrier();
  return kept;
}

/// Packs the middle axis of (outer, length, inner) truth values, given by `test(o, l, i)`, into
/// (outer, ceil(length / 32), inner) words. Padding bits are zero.
template <class Test>
RANVIER_DEVICE void pack_bits(uint32_t* words, int64_t outer, int64_t length, int64_t inner,
                              const Test& test) {
  const auto across = ceil_div<int64_t>(length, 32);
  const int64_t count = outer * across * inner;
  if (inner == 1 && length >= kLeastVote) {
    for (int64_t w = grid_thread() / kWarp; w < count; w += grid_threads() / kWarp) {
      const int64_t l = w % across * 32 + lane_index();
      const uint32_t word = ballot(l < length && test(w / across, l, 0));
      if (lane_index() == 0) words[w] = word;
    }
    return;
  }
  for (int64_t w = grid_thread(); w < count; w += grid_threads()) {
    const int64_t i = w % inner;
    const int64_t first = w / inner % across * 32;
    const int64_t o = w / inner / across;
    const auto bits = static_cast<int>(smaller<int64_t>(32, length - first));
    uint32_t word = 0;
    for (int bit = 0; bit < bits; ++bit) word |= uint32_t{test(o, first + bit, i)} << bit;
    words[w] = word;
  }
}

}  // namespace ranvier::cuda::detail
