// A compiled loop on the CPU.
#pragma once

#include <string>

#include "fuse/ir/plan.h"
#include "ranvier/fuse/cpu_loops.h"

namespace ranvier::fuse {

/// The arrays of one run. None may overlap another that is written.
struct Buffers {
  /// One for each argument of the program. A sliced one has all its steps.
  std::span<const void* const> arguments;
  /// One for each result: the last carries, then the stacked outputs.
  std::span<void* const> results;
  std::span<std::byte> scratch;
};

class CpuLoop {
 public:
  /// Builds the stages with the host's compiler, unless the cache has them.
  CpuLoop(Plan plan, const std::string& include_directory);

  const Plan& plan() const { return plan_; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  /// Subnormal numbers count as zero, as in XLA. Throws InvalidArgument for a bad index in a
  /// matrix. `executor` may be null; it never changes the result. Several runs may overlap.
  void run(const Buffers& buffers, int64_t steps, bool reverse, cpu::Executor* executor) const;

 private:
  class Run;

  Plan plan_;
  std::vector<StageFunction> functions_;
  /// Where each stage's own scratch memory starts, and the last one's ends.
  std::vector<size_t> scratch_offsets_;
  size_t scratch_bytes_ = 0;
};

}  // namespace ranvier::fuse
