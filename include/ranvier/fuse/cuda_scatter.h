// Scatters of a fused loop on a GPU, whose updates take effect in their order. G is a Grid.
//
// All updates are first worked out at once, and those of each target are linked in the order in
// which they happen to arrive. After a barrier, one thread for each target sorts its list and goes
// through it. So the time follows the most updates that any one target gets.
#pragma once

#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::fuse {

template <class T>
struct Update {
  int32_t target;
  T value;
};

/// A link is the number of an update plus one; zero ends a list.
template <class T, class Link>
struct UpdateLists {
  Link* heads;  ///< For each target. All are zero between scatters.
  Link* next;
  T* values;
  int32_t* leads;  ///< Of the update that arrived first, its target; of any other, -1.
};

/// Updates outside the array are dropped, and in a sum so are zeros: most, if spikes gate them.
template <class G, int64_t kSize, bool kUnrolled, int64_t kTargets, bool kIsSum, class T,
          class Link, class Element>
RANVIER_DEVICE void link_updates(UpdateLists<T, Link> lists, const Element& element) {
  G::template for_own<kSize, kUnrolled>([&](auto trip, auto i) {
    const Update<T> update = element(trip, i);
    bool counts = update.target >= 0 && update.target < kTargets;
    if constexpr (kIsSum) counts = counts && update.value != 0;
    const Link earlier =
        counts ? gpu::atomic_exchange(lists.heads + update.target, Link(i + 1)) : 1;
    lists.leads[i] = earlier == 0 ? update.target : -1;
    if (!counts) return;
    lists.next[i] = earlier;
    lists.values[i] = update.value;
  });
}

/// Sorts a list by merging runs of 1, 2, 4 and so on, and returns its new head.
template <class Link>
RANVIER_DEVICE Link sort_links(Link head, Link* next) {
  for (Link run = 1;; run *= 2) {
    Link last = 0;
    Link merges = 0;
    for (Link a = head; a != 0; ++merges) {
      Link b = a;
      Link in_a = 0;
      for (; in_a < run && b != 0; ++in_a) b = next[b - 1];
      for (Link in_b = b != 0 ? run : 0; in_a + in_b > 0;) {
        const bool takes_a = in_b == 0 || (in_a > 0 && a < b);
        const Link taken = takes_a ? a : b;
        if (takes_a) {
          a = next[a - 1];
          --in_a;
        } else {
          b = next[b - 1];
          in_b = b != 0 ? in_b - 1 : 0;
        }
        if (last == 0) head = taken;
        if (last != 0) next[last - 1] = taken;
        last = taken;
      }
      a = b;
    }
    next[last - 1] = 0;
    if (merges == 1) return head;
  }
}

/// Lists are sorted only if `kIsOrdered`, that is, if the order can change the result.
template <class G, int64_t kSize, bool kIsOrdered, class T, class Link, class Merge>
RANVIER_DEVICE void merge_updates(UpdateLists<T, Link> lists, T* targets, const Merge& merge) {
  G::template for_own<kSize, false>([&](auto /*trip*/, auto i) {
    const int32_t target = lists.leads[i];
    if (target < 0) return;
    Link link = lists.heads[target];
    T merged = targets[target];
    lists.heads[target] = 0;
    if (kIsOrdered && link != i + 1) link = sort_links(link, lists.next);
    for (; link != 0; link = lists.next[link - 1]) merged = merge(merged, lists.values[link - 1]);
    targets[target] = merged;
  });
}

}  // namespace ranvier::fuse
