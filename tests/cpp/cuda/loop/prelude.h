// Goes before the generated source of a fused loop, so that the host's compiler takes it.
#pragma once

#include "cuda/emulator.h"
#include "ranvier/fuse/cuda_loops.h"

#define __global__              // NOLINT(bugprone-reserved-identifier)
#define __launch_bounds__(...)  // NOLINT(bugprone-reserved-identifier)
