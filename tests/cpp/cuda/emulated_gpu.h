// Plans, sent through the launch code and the recording driver to the emulator.
#pragma once

#include "cuda/plan.h"

namespace ranvier::testing {

/// `seed` decides the order of blocks and threads.
void run_emulated(const cuda::detail::Plan& plan, uint64_t seed = 0);

/// With scratch memory of exactly the size asked for, full of junk and aligned to nothing.
/// Returns the plan, whose pointers into scratch memory are no longer valid.
cuda::detail::Plan run_emulated(const Product& product, uint64_t seed = 0, int multiprocessors = 1);

}  // namespace ranvier::testing
