// All that a user's C++ or CUDA kernel needs: Tensor, checks, dispatch and parallel_for. C++17.
#pragma once

#include "ranvier/kernel/check.h"
#include "ranvier/kernel/dispatch.h"
#include "ranvier/kernel/parallel.h"
#include "ranvier/kernel/tensor.h"

namespace ranvier {

using kernel::parallel_for;
using kernel::Tensor;

}  // namespace ranvier
