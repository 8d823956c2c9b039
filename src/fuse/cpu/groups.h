// Runs a loop whose trials are split into groups. Each thread takes one group after another through
// all the steps. Partial sums are added in the order of the groups, whichever thread made them.
#pragma once

#include "fuse/cpu/code.h"
#include "fuse/cpu/threads.h"

namespace ranvier::fuse {

/// The scratch memory of one thread: that of the group's plan, and room for the results that are
/// not the group's own.
size_t bytes_per_worker(const Code& code);

/// `buffers` are those of the whole program. As many threads work as `scratch`, which starts on a
/// cache line, has room for.
void run_groups(const Code& code, const Buffers& buffers, std::span<std::byte> scratch,
                int64_t steps, bool reverse, cpu::Executor* executor, Stop stop);

}  // namespace ranvier::fuse
