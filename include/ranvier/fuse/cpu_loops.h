// The loops of a fused step on the CPU. Generated source supplies only their `model`.
//
// A stage's elements are cut into runs, which do not cross a multiple of `kRun`. Within a run every
// array is read at a constant stride. `model(first, strips, each)` works out the addresses for the
// run that starts at element `first`, and hands `strips` a function of a strip of that run. This in
// turn calls `each(strip, first, element)`, with the function of the run's j-th element.
//
// No result depends on `begin` and `end`, so threads may share a stage in any way.
#pragma once

#include "ranvier/fuse/cpu_strips.h"
#include "ranvier/fuse/elementwise.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {

/// Does a stage's work from `begin` up to `end`. `slots` has the address of each array, and
/// `numbers` what tells the stage from others with the same code.
using StageFunction = void (*)(void* const* slots, const int64_t* numbers, int64_t begin,
                               int64_t end);

/// As a narrower integer would hold it, which has `spare` fewer bits.
inline int32_t wrapped(int32_t x, int64_t spare) {
  const auto count = static_cast<int>(spare);
  return static_cast<int32_t>(static_cast<uint32_t>(x) << count) >> count;
}

/// Calls `visit(first, count)` for each run.
template <int64_t kRun, class Visit>
void for_each_run(int64_t begin, int64_t end, const Visit& visit) {
  while (begin < end) {
    const int64_t count = op::min(end - begin, kRun - begin % kRun);
    visit(begin, count);
    begin += count;
  }
}

/// The rest is a run of its own, or its scalars would hold registers during the strips.
template <class Strip, class Model, class Each>
void in_strips(int64_t first, int64_t count, const Model& model, const Each& each) {
  const int64_t whole = count - count % Strip::kLanes;
  const auto strips = [&](const auto& visit) {
    for (int64_t j = 0; j < whole; j += Strip::kLanes) visit(Strip(j));
  };
  const auto rest = [&](const auto& visit) { visit(PlainStrip<false>{count - whole}); };
  model(first, strips, each);
  if (whole < count) model(first + whole, rest, each);
}

/// For elements of which none touches what another writes.
template <int64_t kRun, Strips kStrips, class Model, class Each>
void for_each_strip(int64_t begin, int64_t end, const Model& model, const Each& each) {
  for_each_run<kRun>(begin, end, [&](int64_t first, int64_t count) {
    if constexpr (kStrips == Strips::kDeep) {
      in_strips<DeepStrip>(first, count, model, each);
#ifdef __AVX2__
    } else if constexpr (kStrips == Strips::kWide) {
      in_strips<WideStrip>(first, count, model, each);
#endif
    } else {
      model(first, [&](const auto& visit) { visit(PlainStrip<true>{count}); }, each);
    }
  });
}

inline constexpr auto kEach = [](const auto& strip, int64_t /*first*/, const auto& element) {
  strip.each(element);
};

template <int64_t kRun, Strips kStrips, class Model>
void pass(int64_t begin, int64_t end, const Model& model) {
  for_each_strip<kRun, kStrips>(begin, end, model, kEach);
}

/// For a pass that changes nothing where `events` are zero. It skips each 64 of which all are.
template <int64_t kRun, class Model>
void pass_near_events(int64_t begin, int64_t end, const uint8_t* events, const Model& model) {
  using Words [[gnu::vector_size(32)]] = uint64_t;
  constexpr int64_t kGroup = 2 * sizeof(Words);
  const auto is_silent = [&](int64_t first) {
    Words low;
    Words high;
    __builtin_memcpy(&low, events + first, sizeof(Words));
    __builtin_memcpy(&high, events + first + sizeof(Words), sizeof(Words));
    low |= high;
    return ((low[0] | low[1]) | (low[2] | low[3])) == 0;
  };
  for (; begin < end; begin += kGroup) {
    while (begin + kGroup <= end && is_silent(begin)) begin += kGroup;
    pass<kRun, Strips::kPlain>(begin, op::min(begin + kGroup, end), model);
  }
}

template <int64_t kRun, class Model>
void in_order(int64_t begin, int64_t end, const Model& model) {
  for_each_run<kRun>(begin, end, [&](int64_t first, int64_t count) {
    model(first, [&](const auto& visit) { visit(PlainStrip<false>{count}); }, kEach);
  });
}

inline constexpr int64_t kMostLanes = 256;

/// How many partial results a reduction of `length` neighbours keeps: a power of two.
constexpr int64_t lanes_for(int64_t length) {
  return length <= 1 ? 1 : 2 * length > kMostLanes ? kMostLanes : 2 * lanes_for((length + 1) / 2);
}

/// Folds the middle axis of (outer, length, kInner) elements, for the results `begin` to `end`.
/// With `kHasPartials` the lanes hold parts of one result, and otherwise one result each.
template <int64_t kRun, Strips kStrips, int64_t kLanes, int64_t kInner, bool kHasPartials,
          class Sum, class T, class Combine, class Model>
void reduce(int64_t begin, int64_t end, int64_t length, T* results, Sum identity,
            const Combine& combine, const Model& model) {
  Sum lanes[kLanes];
  const auto absorb = [&](int64_t start, int64_t size) {
    const auto each = [&](const auto& strip, int64_t first, const auto& element) {
      Sum* sums = lanes + (first - start);
      strip.each([&](int64_t j) { sums[j] = combine(sums[j], static_cast<Sum>(element(j))); });
    };
    for_each_strip<kRun, kStrips>(start, start + size, model, each);
  };
  for (int64_t at = begin; at < end;) {
    for (Sum& lane : lanes) lane = identity;
    if constexpr (kHasPartials) {
      for (int64_t k = 0; k < length; k += kLanes) {
        absorb(at * length + k, op::min(kLanes, length - k));
      }
#pragma GCC unroll 8
      for (int64_t half = kLanes / 2; half > 0; half /= 2) {
        for (int64_t j = 0; j < half; ++j) lanes[j] = combine(lanes[j], lanes[half + j]);
      }
      results[at++] = static_cast<T>(lanes[0]);
    } else {
      const int64_t count = op::min(kLanes, op::min(end - at, kInner - at % kInner));
      for (int64_t k = 0; k < length; ++k) {
        absorb((at / kInner * length + k) * kInner + at % kInner, count);
      }
      for (int64_t j = 0; j < count; ++j) results[at++] = static_cast<T>(lanes[j]);
    }
  }
}

}  // namespace ranvier::fuse
