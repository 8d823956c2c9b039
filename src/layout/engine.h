// The parts of the layout engine. A problem is validated, its operands are checked, and it becomes
// a few steps (ranvier/layout/index_map.h), which a backend runs in order.
#pragma once

#include "ranvier/layout/index_map.h"
#include "ranvier/layout/problem.h"

namespace ranvier::toolchain {
struct NvrtcProgram;
}

namespace ranvier::layout::detail {

static_assert(kMaxAxes == Dims::kCapacity + 1);

/// Throws InvalidProblem or Unsupported, or completes the problem.
void validate(Problem& problem, int max_rank = kMaxRank);

/// Checks the operands against a valid problem, and then runs it if `launches`.
void run(const Problem& problem, const Operands& operands, const Stream& stream,
         const RanvierCall* call = nullptr, bool launches = true);

/// The type that a valid problem's sums read, or kNone if it has none.
DType summed_type(const Problem& problem);

/// Whose threads the CPU may use: the executor's, else the call's, else only the caller.
struct Threads {
  cpu::Executor* executor;
  const RanvierCall* call;
};

/// Steps come to a backend simplified: with at least one axis, none of them empty, in order of
/// falling stride in the wide array.
void run_on_cpu(Step& step, const Threads& threads, bool streams);
void run_on_cuda(Step& step, void* stream);

/// The kernels that add `sums`, or for kNone, all that move.
toolchain::NvrtcProgram cuda_program(DType sums);

/// Replaces NVRTC for the programs that are not yet built. For tests.
void substitute_cuda_images(std::string (*image)(DType sums));

/// Readies a valid problem's kernels on the stream's device; or on every GPU in use.
void load_cuda_kernels(const Problem& problem, void* stream);
void load_cuda_kernels(const Problem& problem);

inline int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

inline Axis linear_axis(int64_t count, int64_t to, int64_t from) {
  return {count, to, from, count, count, 0, 0, 0, Map::kLinear};
}

/// The number of positions along the first `rank` axes.
inline int64_t count_of(const Step& step, int rank) {
  int64_t count = 1;
  for (int a = 0; a < rank; ++a) count *= step.axes[a].count;
  return count;
}

/// Orders the first `rank` axes by falling weight.
template <class Weight>
void sort_axes(Step& step, int rank, const Weight& weight) {
  for (int a = 1; a < rank; ++a) {
    for (int b = a; b > 0 && weight(step.axes[b - 1]) < weight(step.axes[b]); --b) {
      std::swap(step.axes[b - 1], step.axes[b]);
    }
  }
}

/// Makes `axis` the last but one, and keeps the order of the others.
inline void move_next_to_last(Step& step, int axis) {
  for (int a = axis; a < step.rank - 2; ++a) std::swap(step.axes[a], step.axes[a + 1]);
}

/// The axis along which the source runs, if that is not the last; otherwise -1.
inline int crossing_axis(const Step& step) {
  int found = -1;
  int64_t least = magnitude(step.axes[step.rank - 1].from);
  for (int a = 0; a < step.rank - 1; ++a) {
    const int64_t stride = magnitude(step.axes[a].from);
    if (stride == 0 || stride >= least) continue;
    found = a;
    least = stride;
  }
  return found;
}

}  // namespace ranvier::layout::detail
