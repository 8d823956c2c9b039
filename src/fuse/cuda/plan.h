// How a step runs on a GPU: as phases of one kernel that stays resident for all steps.
//
// Each stage becomes one phase or a few, and each phase lists the memory that it touches, and from
// which threads (see ranvier/fuse/cuda_grid.h). A barrier goes between two phases only where one
// thread may touch what another writes. Phases with no barrier between them form an *epoch*.
//
// If the trials go in groups, the plan is that of one group, in one block.
#pragma once

#include <string>

#include "cuda/plan.h"
#include "fuse/ir/plan.h"

namespace ranvier::fuse {

/// What a kernel may take of a device. The defaults describe an H100.
struct CudaTarget {
  int64_t multiprocessors = 132;
  int64_t most_blocks = 1024;
  int64_t most_threads = 1024;       ///< In a block; a multiple of 32.
  int64_t shared_bytes = 227 << 10;  ///< In a multiprocessor, as are the registers.
  int64_t registers = 65536;
  int64_t one_block_work = cuda::detail::kOneBlockWork;

  auto operator<=>(const CudaTarget&) const = default;
};

/// Where an array lies during the steps. Before and after them, all are in device memory.
enum class Home : uint8_t {
  kDevice,
  kEachBlock,    ///< Whole, in shared memory: in a grid of one block, or as copies of a constant.
  kOwnBlock,     ///< Each element in the shared memory of its owner's block.
  kOwnThread,    ///< Each element in a register of its owner.
  kEveryThread,  ///< One element, which every thread computes for itself.
};

constexpr bool is_private(Home home) {
  return home == Home::kOwnThread || home == Home::kEveryThread;
}

/// The plan's slots, in their order, and then the phases' own arrays.
struct CudaArray {
  DType dtype = DType::kUInt8;
  int64_t size = 0;
  bool varies = true;
  /// The kernel's buffer that holds it, or -1 for scratch memory.
  int buffer = -1;
  bool is_sliced = false;
  /// Only with groups of trials: how an argument or a result lies in the whole one, and which it
  /// is.
  std::optional<Form> form;
  bool is_result = false;
  /// Whether it has two halves, which change places after each step: a carry and its spare, or sums
  /// that are filled while those of the step before are still being read.
  bool is_doubled = false;
  /// Of a spare slot: the carry of which it is the second half. It has nothing else of its own.
  int first_half = -1;
  bool starts_as_zero = false;
  /// If it holds counts of events: the value that is their weight.
  int weight = -1;
  /// If it holds weights that only bounded updates change: the array of their last bounds.
  int last_bounds = -1;
  /// Whether a step touches it.
  bool is_used = false;
  Home home = Home::kDevice;
  int64_t scratch_offset = 0;
  int64_t shared_offset = 0;

  /// An output that all groups make alike. The first keeps it; the others use scratch memory.
  bool is_common_output() const { return form == Form::kWhole && is_sliced && is_result; }
  /// A carry that `ranvier_gather` brings from the groups' scratch memory to its result.
  bool is_gathered() const { return form && form != Form::kOwn && !is_sliced && is_result; }
  int halves() const { return is_doubled ? 2 : 1; }
  int64_t bytes() const { return size * size_of(dtype); }
};

struct Access {
  enum class By : uint8_t {
    kAnyThread,
    kOwner,        ///< The i-th place is touched only by the owner of i ...
    kOwnerOnTrip,  ///< ... in a loop that can be unrolled.
  };

  int array;
  int half;
  bool writes;
  By by;
  Places places;
  int shift = -1;  ///< The value that is added to the places' offset.
};

/// Two accesses of the same places, at shifts that only the run knows, need a barrier unless the
/// shifts are equal, or both are whole rows of a ring. Each element then has the same owner in
/// both.
struct Guard {
  int shift;
  int other = -1;   ///< -1 if the other access is in another step.
  int64_t row = 0;  ///< The length of a row, or 0 if the places are no row.
};

struct Phase {
  enum class Kind : uint8_t {
    kPass,
    kFoldOwn,    ///< All elements, into partial results.
    kFoldRuns,   ///< Runs of 32.
    kFoldAxis,   ///< Any other reduction; into partial results if it has several `parts`.
    kFoldParts,  ///< The partial results.
    kLinkUpdates,
    kMergeUpdates,
    kVisit,
    kVoidVisit,  ///< Fills its results with NaN, if it has met a bad index.
    kKernel,     ///< A built-in kernel of a product.
    kWalkOwnEvents,
    kListEvents,
    kWalkListedEvents,
  };

  Kind kind;
  int stage;
  /// The first of the stage's own arrays: its partial results; the four of its UpdateLists; the
  /// last step in which its visit met a bad index; or its product's scratch memory, and then the
  /// counts and the list of its events.
  int array = -1;
  int launch = 0;     ///< Of a kernel, in its product's plan.
  int64_t parts = 1;  ///< Of a reduction.
  std::vector<Access> accesses;
  /// Whether it ends an update that has `last_bounds`. It then has barriers of its own, in the
  /// steps that clip all weights.
  bool checks_bounds = false;
  /// Whether all threads do its one element.
  bool is_everywhere = false;
  /// Whether it runs at the end of the next step. A scalar that only goes to an output can wait for
  /// that step's barrier, instead of taking one of its own.
  bool is_late = false;
  int epoch = 0;
  /// A barrier precedes it in steps where one of these says so.
  std::vector<Guard> guards;
};

struct StateBytes {
  int64_t in_registers = 0, in_shared = 0, in_device = 0;
};

struct CudaPlan {
  Plan plan;
  std::vector<CudaArray> arrays;
  /// In the order in which they run.
  std::vector<Phase> once, each_step;
  /// The whole program's results and arguments.
  int64_t buffers = 0;
  /// The same for all targets. The second is what lies between two groups' arrays in the first.
  int64_t scratch_bytes = 0, group_bytes = 0;
  /// Whether a kernel needs blocks of exactly kBlock threads.
  bool needs_plain_blocks = false;
  /// Whether a kernel keeps the sums of a dense tile or patch in its registers.
  bool has_tiles = false;
  /// Estimates for a step: operations on elements, and the most threads that a phase can use.
  int64_t work = 0, width = 0;

  int64_t blocks = 1, threads = 0, blocks_per_multiprocessor = 1, shared_bytes = 0;
  /// A step ends with a barrier always, or where one of the guards says so.
  bool ends_with_barrier = false;
  std::vector<Guard> last_guards;

  const Stage& stage_of(const Phase& phase) const { return plan.stages[phase.stage]; }
  const Value& value_of(const Phase& phase) const { return plan.values[stage_of(phase).purpose()]; }
  int64_t groups() const { return plan.trials ? plan.trials->groups : 1; }
  /// The kernel's buffer that holds an argument, or -1 for the group's number.
  int buffer_of_argument(int id) const {
    const int source = plan.trials ? plan.trials->arguments[id].source : id;
    return source == Trials::kGroupNumber ? -1 : static_cast<int>(plan.results.size()) + source;
  }
  /// The elements of the largest carry that is gathered, or -1 if none is.
  int64_t most_gathered() const {
    int64_t most = -1;
    for (const CudaArray& array : arrays)
      most = std::max(most, array.is_gathered() ? array.size : -1);
    return most;
  }
  int64_t trips(int64_t size) const { return ceil_div(size, blocks * threads); }
  /// In a step, without those that a guard decides.
  int64_t barriers() const {
    return (each_step.empty() ? 0 : each_step.back().epoch) + (ends_with_barrier ? 1 : 0);
  }
  StateBytes state_bytes() const;
};

/// Where a value that has memory, or an inlined window on one, starts.
struct Place {
  int array;
  int half;
  int64_t offset;
};

Place place_of(const CudaPlan& gpu, int value);

/// Whether a reduction's teams are warps.
inline bool folds_by_warps(const Value& value) {
  return value.inner == 1 && value.length >= 32 && !value.folds_in_order();
}

/// It has no addresses, only their sources.
cuda::detail::Plan product_plan(const CudaPlan& gpu, const Value& value);

/// The value that the rows of a product's plan follow.
int events_of(const Value& value, const cuda::detail::Plan& product);

/// The arrays and the phases, in the order of the stages. This much suits any target.
CudaPlan list_phases(Plan plan, int64_t buffers);

/// The same for a whole step, or for a group of its trials where that should be faster.
CudaPlan list_phases(const Program& program);

/// Chooses the grid, the homes and the barriers.
CudaPlan fit(CudaPlan gpu, const CudaTarget& target);

/// The kernel `ranvier_loop`; `ranvier_table` if it has more buffers than are direct; and
/// `ranvier_gather` if a carry is gathered.
std::string emit_cuda(const CudaPlan& gpu);

std::string describe(const CudaPlan& gpu);

}  // namespace ranvier::fuse
