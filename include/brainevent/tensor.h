// brainevent's names for ranvier/kernel/tensor.h.
#pragma once

#include "brainevent/dtypes.h"
#include "ranvier/kernel/tensor.h"

namespace BE {
using ranvier::kernel::kMaxDim;
using ranvier::kernel::Tensor;
}  // namespace BE
