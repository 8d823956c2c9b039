// Comes before the system's <assert.h> in kernels' builds, so that a failed `assert` on the host
// throws and the process lives. Like that header, it may be included again after NDEBUG changes.
#pragma GCC system_header
#include_next <assert.h>

#if defined(__cplusplus) && !defined(NDEBUG) && !defined(__CUDACC__)
extern "C++" {
#include "ranvier/kernel/check.h"
}
#undef assert
#define assert(...) (RANVIER_CHECK(__VA_ARGS__))
#endif
