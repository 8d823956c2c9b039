// brainevent's names for ranvier/kernel/check.h.
#pragma once

#include "ranvier/kernel/check.h"

namespace BE {
using ranvier::kernel::CheckError;
using ranvier::kernel::CudaError;
}  // namespace BE

#define BE_CHECK RANVIER_CHECK
#define BE_CUDA_CHECK RANVIER_CUDA_CHECK
#define BE_CHECK_KERNEL_LAUNCH RANVIER_CHECK_KERNEL_LAUNCH
#define BE_CHECK_KERNEL_LAUNCH_SYNC RANVIER_CHECK_KERNEL_LAUNCH_SYNC
