// A plan, with its native code and the scratch memory of its stages.
#pragma once

#include <string>

#include "fuse/ir/plan.h"
#include "ranvier/cpu/executor.h"
#include "ranvier/fuse/cpu_loops.h"

namespace ranvier::fuse {

/// The arrays of one run. None may overlap another that is written, except that a carry's two may
/// be one.
struct Buffers {
  /// One for each argument of the program. A sliced one has all its steps.
  std::span<const void* const> arguments;
  /// One for each result: the last carries, then the stacked outputs.
  std::span<void* const> results;
  /// If given: for each of those, the bytes from one step's slice to the next.
  std::span<const int64_t> argument_steps, result_steps;
};

struct Code {
  struct OfStage {
    StageFunction function = nullptr;
    std::vector<int64_t> numbers;  ///< The function's second argument.
    /// Where its own scratch memory starts, and how much it has.
    size_t offset = 0;
    size_t bytes = 0;
    /// The scratch memory of each follows that of the one before.
    std::vector<Code> regions;
  };

  const Plan* plan = nullptr;
  std::vector<OfStage> stages;
  /// With that of the plan's slots, which comes first.
  size_t scratch_bytes = 0;
  /// The same, or with groups of trials, that of all the threads which may run one.
  size_t total_bytes = 0;
};

/// Without the functions and their numbers.
Code lay_out(const Plan& plan);

/// Builds the stages with the host's compiler, unless the cache has them. `plan` must outlive them.
Code build_code(const Plan& plan, const std::string& include_directory);

}  // namespace ranvier::fuse
