// The counting sort behind every change of format.
#include <algorithm>
#include <numeric>

#include "capi/status.h"
#include "ranvier/cpu/rows.h"

/// Sorts `size` keys below `count`, stably. `starts` gets the count + 1 offsets at which each key
/// begins, and `order` the original position of each sorted key.
RANVIER_EXPORT int ranvier_sort_by_key(const int32_t* keys, int64_t size, int64_t count,
                                       int64_t* starts, int64_t* order) {
  return ranvier::capi::guarded([&] {
    if (size > 0)
      ranvier::cpu::detail::read_indices<int32_t>("indices", keys, 0, size, count, nullptr);
    std::fill_n(starts, count + 1, 0);
    for (int64_t i = 0; i < size; ++i) ++starts[keys[i]];
    // From each key's end, filling backwards leaves its start.
    std::partial_sum(starts, starts + count + 1, starts);
    for (int64_t i = size - 1; i >= 0; --i) order[--starts[keys[i]]] = i;
  });
}
