// brainevent's names for ranvier/kernel/dtype.h.
#pragma once

#include "ranvier/kernel/dtype.h"

namespace BE {
using ranvier::kernel::bfloat16_t;
using ranvier::kernel::complex128_t;
using ranvier::kernel::complex64_t;
using ranvier::kernel::DType;
using ranvier::kernel::dtype_name;
using ranvier::kernel::dtype_size;
using ranvier::kernel::float16_t;
}  // namespace BE
