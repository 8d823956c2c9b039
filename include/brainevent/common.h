// brainevent's names for ranvier/kernel.h.
#pragma once

#include "brainevent/check.h"
#include "brainevent/dispatch.h"
#include "brainevent/tensor.h"
#include "ranvier/kernel.h"

namespace BE {
using ranvier::kernel::parallel_for;
}  // namespace BE
