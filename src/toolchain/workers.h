// Several compilers at once.
#pragma once

#include <functional>

namespace ranvier::toolchain {

/// Those that this process may run on.
int usable_cores();

/// Runs `task` for each index on up to `workers` threads, or on all cores for 0, and rethrows the
/// first index's failure.
void for_each_index(size_t count, int workers, const std::function<void(size_t)>& task);

}  // namespace ranvier::toolchain
