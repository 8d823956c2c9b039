// The C interface that compiles and loads the CUDA kernels of a call before XLA makes it.
#include "capi/status.h"
#include "cuda/program.h"
#include "ranvier/cuda_product.h"
#include "xla/product_call.h"

using namespace ranvier;

/// Lends one string, which is empty if the backend can run.
RANVIER_EXPORT int ranvier_cuda_unavailable_reason(const char* const** reason) {
  return capi::guarded([&] { *reason = capi::lend({cuda::unavailable_reason()}); });
}

RANVIER_EXPORT int ranvier_cuda_prepare(const int64_t* signature, size_t length, int load,
                                        size_t* scratch_bytes) {
  return capi::guarded([&] {
    const Product product = xla::describe_product({signature, length});
    *scratch_bytes = cuda::scratch_bytes(product);
    if (load != 0) cuda::prepare(product);
  });
}

/// Puts the product's kernels in the disk cache, with no GPU. Gives their size in bytes.
RANVIER_EXPORT int ranvier_cuda_compile(const int64_t* signature, size_t length, int architecture,
                                        size_t* bytes) {
  return capi::guarded([&] {
    const auto plan =
        cuda::detail::plan_product(xla::describe_product({signature, length}), nullptr, 1);
    *bytes = toolchain::cached_nvrtc_build(program_of(plan), architecture).image.size();
  });
}

/// The same for the kernels that pack and compact `batch` vectors of events of the type `dtype`,
/// and that write a generated matrix.
RANVIER_EXPORT int ranvier_cuda_compile_arrays(int dtype, int64_t batch, int architecture) {
  return capi::guarded([&] {
    using namespace cuda::detail;
    const EventArray events{nullptr, static_cast<DType>(dtype), 1, 2 * kLeastTile, batch};
    for (const Plan& plan :
         {plan_bitpack(events, nullptr, 1), plan_compact(events, nullptr, nullptr, nullptr),
          plan_write_generated(nullptr, WeightKind::kNormal, batch, 1, 1, nullptr, nullptr, 1)}) {
      toolchain::cached_nvrtc_build(program_of(plan), architecture);
    }
  });
}
