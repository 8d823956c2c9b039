// Sharing rows that need no coordination among threads.
#pragma once

#include "ranvier/core/portability.h"
#include "ranvier/cpu/executor.h"

namespace ranvier::cpu {

/// Calls `body(begin, end)` for ranges that cover the rows. `row_size` is the usual number of
/// elements that a row handles; a range gets enough of them to repay waking a thread.
template <class Body>
void for_row_blocks(Executor* executor, int64_t rows, double row_size, const Body& body) {
  const auto block = static_cast<int64_t>(65536 / (row_size + 16)) + 1;
  parallel_for(executor, ceil_div(rows, block),
               [&](int64_t i) { body(i * block, std::min(rows, (i + 1) * block)); });
}

}  // namespace ranvier::cpu
