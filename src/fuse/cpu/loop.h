// A compiled loop on the CPU.
#pragma once

#include <memory>

#include "fuse/cpu/code.h"
#include "fuse/cpu/threads.h"

namespace ranvier::fuse {

/// What `CpuLoop::scratch_bytes` will be for that plan. It needs no build.
size_t scratch_bytes_of(const Plan& plan);

class CpuLoop {
 public:
  /// Builds the stages with the host's compiler, unless the cache has them.
  CpuLoop(const Program& program, const std::string& include_directory);

  const Plan& plan() const { return *plan_; }
  size_t scratch_bytes() const;
  /// With less than the above, as a program from a smaller machine lends, fewer threads work.
  size_t least_scratch_bytes() const;

  /// Subnormal numbers count as zero, as in XLA. Throws InvalidArgument for a bad index in a
  /// matrix. `executor` may be null; it never changes the result. Several runs may overlap.
  void run(const Buffers& buffers, std::span<std::byte> scratch, int64_t steps, bool reverse,
           cpu::Executor* executor, Stop stop = {}) const;

 private:
  std::unique_ptr<const Plan> plan_;
  Code code_;
};

}  // namespace ranvier::fuse
