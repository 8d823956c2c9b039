// The threads of a fused loop's kernel, and how they share elements.
//
// Element i of any loop falls to thread i mod kAll, which *owns* it, on its trip i / kAll. So what
// one loop writes at i, a later one may read at i with no barrier between them, and an array that
// is only used in that way may live in its owners' registers, indexed by the trip.
#pragma once

#include "ranvier/cuda/collectives.h"
#include "ranvier/fuse/cuda_launch.h"

namespace ranvier::fuse {

namespace gpu = cuda::detail;
using gpu::kWarp;

struct Step {
  int64_t count;  ///< Of the steps before it.
  int64_t index;  ///< In sliced arguments and stacked outputs.

  /// A doubled array's halves change places after each step.
  RANVIER_DEVICE int half(int which) const { return (static_cast<int>(count) ^ which) & 1; }

  /// For `Arguments::stamp`. Never zero, as counters are at first.
  RANVIER_DEVICE unsigned long long stamp() const { return count + 1; }
};

template <class Body>
RANVIER_DEVICE void for_each_step(const CudaLaunch& launch, const Body& body) {
  RANVIER_ROLLED
  for (int64_t count = 0; count < launch.steps; ++count) {
    body(Step{count, launch.reverse != 0 ? launch.steps - 1 - count : count});
  }
}

/// Calls `body` to finish the outputs of the step before `count`, if there was one.
template <class Body>
RANVIER_DEVICE void for_step_before(const CudaLaunch& launch, int64_t count, const Body& body) {
  if (count > 0) body(Step{count, launch.reverse != 0 ? launch.steps - count : count - 1});
}

/// Whether an element may have different owners in two windows of one shape at these shifts.
/// kRow is the length of a window if whole ones tile the array, and otherwise 0.
template <int64_t kRow>
RANVIER_DEVICE bool may_clash(int32_t shift, int32_t other = 0) {
  if constexpr (kRow == 0) {
    return shift != other;
  } else {
    return shift != other && (shift % kRow != 0 || other % kRow != 0);
  }
}

template <class T, int kPosition>
RANVIER_DEVICE T* buffer(const CudaLaunch& launch) {
  if constexpr (kPosition < kDirectBuffers) {
    return static_cast<T*>(launch.buffers[kPosition]);
  } else {
    return reinterpret_cast<T**>(launch.scratch + kTableOffset)[kPosition - kDirectBuffers];
  }
}

/// The kernel that writes one batch of the table. It takes one thread.
RANVIER_DEVICE void write_table(const CudaLaunch& batch) {
  RANVIER_UNROLL
  for (int k = 0; k < kDirectBuffers; ++k) {
    reinterpret_cast<void**>(batch.scratch)[k] = batch.buffers[k];
  }
}

/// All blocks must be resident at once, which a cooperative launch ensures.
template <int kBlockCount, int kThreadCount>
class Grid {
 public:
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kThreads = kThreadCount;
  static constexpr uint32_t kAll = kBlocks * kThreads;

  RANVIER_DEVICE explicit Grid(const CudaLaunch& launch)
      : arrivals_(reinterpret_cast<uint32_t*>(launch.scratch)) {}

  /// Afterwards every thread sees what any thread wrote before.
  RANVIER_DEVICE void barrier() {
    gpu::barrier();
    if constexpr (kBlocks > 1) {
      expected_ += kBlocks;
      if (gpu::thread_index() == 0) gpu::arrive_and_wait(arrivals_, expected_);
      gpu::barrier();
    }
  }

  RANVIER_DEVICE static uint32_t block() { return kBlocks > 1 ? gpu::position().block : 0; }
  RANVIER_DEVICE static uint32_t thread() { return block() * kThreads + gpu::position().thread; }

  /// A number in the narrowest type that can count somewhat past `kSize`.
  template <int64_t kSize, class Number>
  RANVIER_DEVICE static auto narrowed(Number number) {
    if constexpr (kSize < (int64_t{1} << 31)) {
      return static_cast<uint32_t>(number);
    } else {
      return static_cast<uint64_t>(number);
    }
  }

  /// For a constant trip this is a constant, except on the one trip that some threads lack.
  template <int64_t kSize, class Index>
  RANVIER_DEVICE static bool has_trip(Index trip) {
    constexpr auto kFull = static_cast<Index>(kSize / kAll);
    constexpr auto kRest = static_cast<int>(kSize % kAll);
    return trip + 1 <= kFull || (trip == kFull && static_cast<int>(thread()) < kRest);
  }

  /// Calls `body(trip)` for each kStride-th trip. Registers can be indexed only if `kUnrolled`.
  template <int64_t kSize, bool kUnrolled, int kStride = 1, class Body>
  RANVIER_DEVICE static void for_each_trip(const Body& body) {
    const auto trips = narrowed<kSize>(ceil_div<int64_t>(kSize, kAll));
    if constexpr (kUnrolled) {
      RANVIER_UNROLL
      for (auto trip = narrowed<kSize>(0); trip < trips; trip += kStride) body(trip);
    } else {
      RANVIER_ROLLED
      for (auto trip = narrowed<kSize>(0); trip < trips; trip += kStride) body(trip);
    }
  }

  /// Calls `body(trip, i)` for each element that this thread owns.
  template <int64_t kSize, bool kUnrolled, class Body>
  RANVIER_DEVICE static void for_own(const Body& body) {
    for_each_trip<kSize, kUnrolled>([&](auto trip) {
      if (has_trip<kSize>(trip)) body(trip, trip * kAll + thread());
    });
  }

  /// `element(trip, i)` loads and computes, and returns a function that stores. kTogether elements
  /// are computed before any is stored, so that their loads overlap.
  template <int64_t kSize, bool kUnrolled, int kTogether, class Element>
  RANVIER_DEVICE static void pass(const Element& element) {
    for_each_trip<kSize, kUnrolled, kTogether>(
        [&](auto trip) { together<kSize, kTogether>(trip, element); });
  }

  /// A pass over one element, of which every thread keeps a copy.
  template <class Element>
  RANVIER_DEVICE static void pass_everywhere(const Element& element) {
    element(0U, 0U)();
  }

  /// Calls `body(0, i)` for all elements in each block, to fill its copy of an array.
  template <int64_t kSize, class Body>
  RANVIER_DEVICE static void in_each_block(const Body& body) {
    RANVIER_ROLLED
    for (int i = gpu::thread_index(); i < kSize; i += kThreads) body(0, i);
  }

  template <class Body>
  RANVIER_DEVICE static void in_each_thread(const Body& body) {
    body(0, 0);
  }

  /// Starts to fetch the next step's slice of an argument, whose slices lie kStride apart.
  template <int64_t kSize, int64_t kStride, class T>
  RANVIER_DEVICE static void fetch_next(const CudaLaunch& launch, Step step, const T* slices) {
    if (step.count + 1 == launch.steps) return;
    const T* next = slices + (step.index + (launch.reverse != 0 ? -1 : 1)) * kStride;
    constexpr int64_t kPerSector = 32 / sizeof(T);
    for_own<ceil_div(kSize, kPerSector), false>(
        [&](auto /*trip*/, auto i) { gpu::prefetch(next + i * kPerSector); });
  }

 private:
  template <int64_t kSize, int kLeft, class Index, class Element>
  RANVIER_DEVICE static void together(Index trip, const Element& element) {
    if (!has_trip<kSize>(trip)) return;
    const auto store = element(trip, trip * kAll + thread());
    if constexpr (kLeft > 1) together<kSize, kLeft - 1>(trip + 1, element);
    store();
  }

  uint32_t* arrivals_;
  uint32_t expected_ = 0;
};

}  // namespace ranvier::fuse
