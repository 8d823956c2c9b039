// Ctrl-C for fused loops.
#pragma once

#include "fuse/cpu/threads.h"

namespace ranvier::xla {

/// What stops a loop of that run of a program. A Ctrl-C that came before the run is forgotten.
fuse::Stop stop_on_interrupt(int64_t run_id);

}  // namespace ranvier::xla
