// A visit of a fused loop on a GPU: a rule on the synapses of active neurons. G is a Grid.
//
// A warp tests the events of 32 rows at once, and then walks each active one with a thread for each
// synapse. Long rows are cut into parts, which go to different warps.
#pragma once

#include "ranvier/cuda/job.h"
#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::fuse {

/// Where a synapse finds its elements. The fields are those of `Visit::Side`.
struct Synapse {
  int64_t synapse, row, col, ring;
};

/// An index array that a matrix lacks.
struct Absent {};

/// One group's structure; see src/fuse/ir/visit.h.
template <class Indptr, class Indices, class Permutation, class Delays>
struct Structure {
  const uint8_t* events;
  Indptr indptr;
  Indices indices;
  Permutation permutation;
  Delays delays;
  int64_t step;
};

template <class A, class B, class C, class D>
RANVIER_DEVICE Structure<A, B, C, D> structure_of(const uint8_t* events, A indptr, B indices,
                                                  C permutation, D delays, int64_t step) {
  return {events, indptr, indices, permutation, delays, step};
}

template <int64_t kRows, int64_t kCols, int64_t kEntries, int64_t kGroups, int64_t kSlots,
          bool kIsByCol, bool kIsTransposed>
class Walk {
 public:
  /// `structure(group)` gives a Structure, and `rule(group, synapse)` does the work. A bad index,
  /// offset or delay sets `fault` to the step's stamp.
  template <class G, class Of, class Rule>
  RANVIER_DEVICE static void run(Step step, uint64_t* fault, const Of& structure,
                                 const Rule& rule) {
    constexpr int64_t kWarps = G::kAll / kWarp;
    constexpr int64_t kWords = ceil_div<int64_t>(kRows, kWarp);
    constexpr int64_t kParts =
        gpu::smaller<int64_t>(kEntries / kRows / (kWarp * gpu::kUnroll) + 1,
                              ceil_div(gpu::kVisitTrips * kWarps, kGroups * kWords));
    bool is_sound = true;
    RANVIER_ROLLED
    for (int64_t unit = gpu::warp_index() * G::kBlocks + G::block();
         unit < kGroups * kWords * kParts; unit += kWarps) {
      const int64_t group = unit / (kWords * kParts);
      const int64_t first = unit / kParts % kWords * kWarp;
      const auto own = structure(group);
      if (first == 0)
        is_sound &= span_of(own, 0).begin == 0 && span_of(own, kRows - 1).end == kEntries;
      const int64_t tested = first + gpu::lane_index();
      uint32_t active = gpu::ballot(tested < kRows && (kIsByCol || own.events[tested] != 0));
      RANVIER_ROLLED
      for (; active != 0; active &= active - 1) {
        const int64_t row = first + gpu::lowest_bit(active);
        const Span span = span_of(own, row);
        is_sound &= span.lies_within(kEntries);
        if (!span.lies_within(kEntries)) continue;
        RANVIER_ROLLED
        for (int64_t entry = span.begin + unit % kParts * kWarp + gpu::lane_index();
             entry < span.end; entry += kParts * kWarp) {
          Synapse at{entry, row, entry - span.begin, 0};
          if (!locate(own, entry, at)) {
            is_sound = false;
          } else if (!kIsByCol || own.events[at.col] != 0) {
            rule(group, at);
          }
        }
      }
    }
    if (!is_sound) *fault = step.stamp();
  }

 private:
  template <class Array>
  static constexpr bool kHas = !kIsSame<Array, Absent>;

  template <class A, class B, class C, class D>
  RANVIER_DEVICE static Span span_of(const Structure<A, B, C, D>& own, int64_t row) {
    if constexpr (kHas<A>) {
      return {static_cast<int64_t>(own.indptr[row]), static_cast<int64_t>(own.indptr[row + 1])};
    } else {
      return {row * (kEntries / kRows), (row + 1) * (kEntries / kRows)};
    }
  }

  /// Takes the synapse of a dense matrix. Returns whether the true one lies in the matrix.
  template <class A, class B, class C, class D>
  RANVIER_DEVICE static bool locate(const Structure<A, B, C, D>& own, int64_t entry, Synapse& at) {
    if constexpr (kHas<B>) at.col = static_cast<int64_t>(own.indices[entry]);
    if constexpr (kHas<C>) at.synapse = static_cast<int64_t>(own.permutation[entry]);
    if constexpr (kIsTransposed) at.synapse = at.col * kRows + at.row;
    if (!is_target(at.col, kCols) || !is_target(at.synapse, kEntries)) return false;
    if constexpr (kHas<D>) {
      const auto delay = static_cast<int64_t>(own.delays[entry]);
      if (delay < 1 || delay > kSlots) return false;
      at.ring = (own.step % kSlots + kSlots + delay) % kSlots * kCols + at.col;
    }
    return true;
  }
};

template <class G, int64_t kSize, class T>
RANVIER_DEVICE void fill_with_nan(T* array) {
  G::template for_own<kSize, false>(
      [&](auto /*trip*/, auto i) { array[i] = convert<T>(gpu::not_a_number<float>()); });
}

}  // namespace ranvier::fuse
