// Fits phases to a device: the grid, then each array's home, then the barriers.
#include <numeric>
#include <tuple>

#include "fuse/cuda/plan.h"

namespace ranvier::fuse {
namespace {

namespace tuned = cuda::detail;
using By = Access::By;

constexpr int64_t kWarp = 32;
constexpr int64_t kMostRegisters = 255;
constexpr int64_t kSharedAlignment = 16;
/// Shared memory that the driver and the loops' own objects take; with the built-in kernels, more.
constexpr int64_t kLoopShared = 4 << 10;
constexpr int64_t kKernelShared = 16 << 10;

int64_t round_up(int64_t number, int64_t step) { return ceil_div(number, step) * step; }

void choose_grid(CudaPlan& gpu, const CudaTarget& target) {
  const int64_t width = std::max<int64_t>(gpu.width, 1);
  const int64_t most =
      gpu.plan.trials || gpu.work <= target.one_block_work ? 1 : target.most_blocks;
  if (gpu.needs_plain_blocks) {
    // Each block slows the barrier, so a multiprocessor gets more only for several trips' work.
    const int64_t wave = target.multiprocessors * tuned::kBlock * tuned::kUnroll;
    // Several products, as a backward pass has, spill within the registers that suit one.
    const auto is_product = [](const Phase& phase) {
      return phase.kind == Phase::Kind::kKernel && phase.launch == 1;
    };
    const bool is_heavy = gpu.has_tiles || std::ranges::count_if(gpu.each_step, is_product) > 1;
    const int64_t resident = std::min<int64_t>(
        ceil_div(width, wave), is_heavy ? tuned::kTiledBlocks : tuned::kResidentBlocks);
    gpu.threads = tuned::kBlock;
    gpu.blocks = std::min({most, target.multiprocessors * resident, ceil_div(width, gpu.threads)});
  } else {
    // A block has a warp for each of a multiprocessor's four schedulers, if there is work for them.
    const int64_t least = std::min(4 * kWarp, target.most_threads);
    gpu.blocks = std::min({most, target.multiprocessors, ceil_div(width, least)});
    const int64_t trips = ceil_div(width, gpu.blocks * target.most_threads);
    gpu.threads = round_up(ceil_div(width, gpu.blocks * trips), kWarp);
  }
  gpu.blocks_per_multiprocessor = ceil_div(gpu.blocks, target.multiprocessors);
  for (auto* phases : {&gpu.once, &gpu.each_step}) {
    for (size_t k = 0; k < phases->size(); ++k) {
      Phase& phase = (*phases)[k];
      if (phase.kind != Phase::Kind::kFoldOwn) continue;
      phase.parts = gpu.blocks > 1 ? gpu.blocks : gpu.threads / kWarp;
      (*phases)[k + 1].parts = gpu.arrays[phase.array].size = phase.parts;
    }
  }
}

/// Scalars such as the step's number are cheaper to compute in every thread than to hand round. A
/// phase does so only if it writes no other scalar that a later step reads, since one thread would
/// then write what the others may not have read yet.
void choose_everywhere(CudaPlan& gpu) {
  for (CudaArray& array : gpu.arrays) {
    const bool is_slot = &array - gpu.arrays.data() < std::ssize(gpu.plan.slots);
    const bool is_scalar = is_slot && array.size == 1 && array.varies && !array.is_sliced;
    if (is_scalar && array.is_used) array.home = Home::kEveryThread;
  }
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (Phase& phase : gpu.each_step) {
      bool can = phase.kind == Phase::Kind::kFoldParts ||
                 (phase.kind == Phase::Kind::kPass && gpu.stage_of(phase).size == 1);
      for (const Access& access : phase.accesses) {
        const CudaArray& array = gpu.arrays[access.array];
        can &=
            !access.writes || array.size > 1 || array.is_sliced || array.home == Home::kEveryThread;
      }
      phase.is_everywhere = false;
      for (const Access& access : phase.accesses) {
        Home& home = gpu.arrays[access.array].home;
        if (!access.writes || home != Home::kEveryThread) continue;
        phase.is_everywhere = can;
        has_changed |= !can;
        if (!can) home = Home::kDevice;
      }
    }
  }
  for (Phase& phase : gpu.each_step) {
    for (Access& access : phase.accesses) {
      if (phase.is_everywhere) access.by = access.writes ? By::kOwner : By::kAnyThread;
    }
  }
}

/// Scalar phases are late if they read only constants, the partial results of a whole reduction and
/// what other late phases keep to themselves, and if all else that they write is output.
void choose_late(CudaPlan& gpu) {
  std::vector<Phase>& phases = gpu.each_step;
  for (Phase& phase : phases) {
    const bool is_fold = phase.kind == Phase::Kind::kFoldParts;
    phase.is_late = is_fold ? gpu.arrays[phase.array].is_doubled
                            : phase.kind == Phase::Kind::kPass && gpu.stage_of(phase).size == 1;
  }
  std::vector<bool> is_used_on_time(gpu.arrays.size());
  const auto can_wait = [&](const Phase& phase, const Access& access) {
    if (access.array == phase.array || !gpu.arrays[access.array].varies) return true;
    const Slot::Kind kind = gpu.plan.slots[access.array].kind;
    if (is_used_on_time[access.array] || access.shift >= 0) return false;
    if (kind == Slot::Kind::kOutput) return access.writes;
    return kind == Slot::Kind::kTemporary && gpu.arrays[access.array].home == Home::kEveryThread;
  };
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (Phase& phase : phases) {
      for (const Access& access : phase.accesses)
        phase.is_late = phase.is_late && can_wait(phase, access);
      for (const Access& access : phase.accesses) {
        if (phase.is_late || is_used_on_time[access.array]) continue;
        is_used_on_time[access.array] = has_changed = true;
      }
    }
  }
  for (Phase& phase : phases) {
    for (Access& access : phase.accesses) {
      if (phase.is_late && access.array == phase.array) access.half = 1;
    }
  }
  std::ranges::stable_sort(phases, {}, &Phase::is_late);
}

void choose_homes(CudaPlan& gpu, const CudaTarget& target) {
  std::vector<bool> is_owned(gpu.arrays.size(), true);
  for (const Phase& phase : gpu.each_step) {
    for (const Access& access : phase.accesses) {
      if (access.by != By::kOwnerOnTrip || !access.places.is_contiguous() ||
          access.places.offset != 0 || access.shift >= 0) {
        is_owned[access.array] = false;
      }
    }
  }
  // Small constants come first; then sums, whose atomic additions gain most; then what changes.
  const auto rank = [&](int k) {
    const CudaArray& array = gpu.arrays[k];
    return std::tuple(array.bytes() > tuned::kCopiedBytes, !array.starts_as_zero, !array.varies,
                      array.bytes(), k);
  };
  std::vector<int> order(gpu.arrays.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, rank);

  const int64_t sharers = gpu.blocks_per_multiprocessor;
  int64_t registers = std::min(target.registers / (gpu.threads * sharers), kMostRegisters) / 8 * 8 -
                      (gpu.has_tiles ? tuned::kTiledRegisters : tuned::kWorkingRegisters);
  const int64_t room =
      target.shared_bytes / sharers - (gpu.needs_plain_blocks ? kKernelShared : kLoopShared);
  for (const int k : order) {
    CudaArray& array = gpu.arrays[k];
    if (!array.is_used || array.is_sliced || array.size == 0 || array.home != Home::kDevice) {
      continue;
    }
    const int64_t trips = gpu.trips(array.size);
    const int64_t words = array.halves() * trips * ceil_div<int64_t>(size_of(array.dtype), 4);
    const bool is_small_constant = !array.varies && array.bytes() <= tuned::kCopiedBytes;
    const bool is_own = is_owned[k] && !is_small_constant;
    if (is_own && trips <= tuned::kMostRegisterTrips && words <= registers) {
      array.home = Home::kOwnThread;
      registers -= words;
      continue;
    }
    const bool is_whole = gpu.blocks == 1 || is_small_constant;
    if (!is_whole && !is_own) continue;
    const int64_t elements = is_whole ? array.size : trips * gpu.threads;
    const int64_t bytes = array.halves() * elements * size_of(array.dtype);
    if (gpu.shared_bytes + bytes > room) continue;
    array.home = is_whole ? Home::kEachBlock : Home::kOwnBlock;
    array.shared_offset = gpu.shared_bytes;
    gpu.shared_bytes += round_up(bytes, kSharedAlignment);
  }
}

/// What must hold between two accesses to one half of an array.
enum class Need : uint8_t { kNothing, kOrder, kGuard, kBarrier };

Need need_between(const CudaPlan& gpu, const Access& a, const Access& b) {
  if (!a.writes && !b.writes) return Need::kNothing;
  if (gpu.arrays[a.array].home == Home::kEveryThread) return Need::kOrder;
  const bool is_shifted = a.shift >= 0 || b.shift >= 0;
  if (!is_shifted &&
      (a.places.highest() < b.places.lowest() || b.places.highest() < a.places.lowest())) {
    return Need::kNothing;
  }
  if (a.by == By::kAnyThread || b.by == By::kAnyThread || a.places.offset != b.places.offset) {
    return Need::kBarrier;
  }
  const bool is_alike = std::ranges::equal(a.places.axes, b.places.axes, [](Axis x, Axis y) {
    return x.extent == y.extent && x.stride == y.stride;
  });
  if (!is_shifted) {
    return is_alike || (a.places.is_contiguous() && b.places.is_contiguous()) ? Need::kOrder
                                                                              : Need::kBarrier;
  }
  // All threads must agree on a shift at any time after it is made.
  const auto is_settled = [&](int shift) {
    if (shift < 0) return false;
    const int array = place_of(gpu, shift).array;
    return !gpu.arrays[array].varies || (gpu.arrays[array].home == Home::kEveryThread &&
                                         gpu.plan.slots[array].kind == Slot::Kind::kTemporary);
  };
  return is_alike && is_settled(a.shift) && is_settled(b.shift) ? Need::kGuard : Need::kBarrier;
}

int64_t row_length(const CudaPlan& gpu, const Access& access) {
  const Places& places = access.places;
  const bool is_row = places.is_contiguous() && places.offset == 0 &&
                      gpu.arrays[access.array].size % places.size() == 0;
  return is_row ? places.size() : 0;
}

struct Use {
  Phase* phase;
  const Access* access;
};
/// For each array.
using Uses = std::vector<std::vector<Use>>;

/// Gives each phase the first epoch that those before it allow.
Uses choose_epochs(const CudaPlan& gpu, std::vector<Phase>& phases) {
  Uses uses(gpu.arrays.size());
  int last = 0;
  for (Phase& phase : phases) {
    if (phase.is_late) phase.epoch = last;
    const auto for_each_need = [&](const auto& visit) {
      for (const Access& access : phase.accesses) {
        for (const Use& use : uses[access.array]) {
          if (use.access->half != access.half) continue;
          visit(need_between(gpu, *use.access, access), use, access);
        }
      }
    };
    for_each_need([&](Need need, const Use& use, const Access& /*access*/) {
      if (need == Need::kNothing) return;
      phase.epoch = std::max(phase.epoch, use.phase->epoch + (need == Need::kBarrier ? 1 : 0));
    });
    for_each_need([&](Need need, const Use& use, const Access& access) {
      if (need != Need::kGuard || use.phase->epoch < phase.epoch) return;
      phase.guards.push_back({access.shift, use.access->shift, row_length(gpu, access)});
    });
    for (const Access& access : phase.accesses) uses[access.array].push_back({&phase, &access});
    last = std::max(last, phase.epoch);
  }
  return uses;
}

/// Lets the last epoch of a step overlap the first of the next, where it may.
void choose_last_barrier(CudaPlan& gpu, const Uses& uses) {
  std::vector<std::pair<Use, Use>> guarded;
  int last = 0;
  for (const Phase& phase : gpu.each_step) last = std::max(last, phase.epoch);
  for (size_t k = 0; k < uses.size(); ++k) {
    const CudaArray& array = gpu.arrays[k];
    if ((array.is_sliced && !array.is_common_output()) || !array.varies) continue;
    for (const Use& before : uses[k]) {
      for (const Use& after : uses[k]) {
        if (before.phase->epoch < last || after.phase->epoch > 0) continue;
        // With no barrier in a step, it may also overlap the step after next.
        if (array.is_doubled && last > 0 && before.access->half == after.access->half) continue;
        const Need need = need_between(gpu, *before.access, *after.access);
        if (need == Need::kGuard && row_length(gpu, *after.access) > 0) {
          guarded.emplace_back(before, after);
        } else if (need > Need::kOrder) {
          gpu.ends_with_barrier = true;
          return;
        }
      }
    }
  }
  for (const auto& [before, after] : guarded) {
    gpu.last_guards.push_back({before.access->shift, -1, row_length(gpu, *before.access)});
    after.phase->guards.push_back({after.access->shift, -1, row_length(gpu, *after.access)});
  }
}

}  // namespace

CudaPlan fit(CudaPlan gpu, const CudaTarget& target) {
  choose_grid(gpu, target);
  for (const Phase& phase : gpu.each_step) {
    for (const Access& access : phase.accesses) gpu.arrays[access.array].is_used = true;
  }
  choose_everywhere(gpu);
  choose_late(gpu);
  choose_homes(gpu, target);
  choose_epochs(gpu, gpu.once);
  choose_last_barrier(gpu, choose_epochs(gpu, gpu.each_step));
  std::ranges::stable_sort(gpu.once, {}, &Phase::epoch);
  std::ranges::stable_sort(gpu.each_step, {}, &Phase::epoch);
  return gpu;
}

}  // namespace ranvier::fuse
