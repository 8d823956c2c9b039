// The built-in operators on a GPU. They only enqueue work, so XLA may capture them in a graph.
#include "capi/status.h"
#include "cuda/program.h"
#include "ranvier/cuda_product.h"
#include "xla/dtype.h"
#include "xla/generated_call.h"
#include "xla/product_call.h"

namespace {

using namespace ranvier;

cuda::detail::EventArray events_of(const xla::Call& call) {
  const XLA_FFI_Buffer& events = call.arg(0);
  if (events.rank != 3) {
    xla::refuse_other_version();
  }
  return {events.data, xla::dtype_of(events), events.dims[0], events.dims[1], events.dims[2]};
}

void product(xla::Call& call) {
  cuda::run(xla::bind_product(call), xla::scratch_of(call), call.stream());
}

void bitpack(xla::Call& call) {
  cuda::detail::run_on(call.stream(), [&](int multiprocessors) {
    return plan_bitpack(events_of(call), static_cast<uint32_t*>(call.ret(0).data), multiprocessors);
  });
}

void compact(xla::Call& call) {
  cuda::detail::Plan plan = plan_compact(events_of(call), static_cast<int32_t*>(call.ret(0).data),
                                         static_cast<int32_t*>(call.ret(1).data), call.ret(2).data);
  if (static_cast<size_t>(xla::element_count(call.ret(2))) < plan.scratch_bytes) {
    xla::refuse_other_version();
  }
  cuda::detail::run_on(call.stream(), [&](int /*multiprocessors*/) { return plan; });
}

void generated_dense(xla::Call& call) {
  const xla::GeneratedDenseCall dense = xla::bind_generated_dense(call);
  cuda::detail::run_on(call.stream(), [&](int multiprocessors) {
    const auto count = static_cast<size_t>(dense.groups * dense.rows * dense.cols);
    cuda::driver::fill(dense.pattern, 0, count, call.stream());
    if (dense.draws != nullptr) cuda::driver::fill(dense.draws, 0, 4 * count, call.stream());
    return cuda::detail::plan_write_generated(dense.generators, dense.kind, dense.groups,
                                              dense.rows, dense.cols, dense.pattern, dense.draws,
                                              multiprocessors);
  });
}

}  // namespace

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_product(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, product, xla::Capture::kAllowed);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_bitpack(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, bitpack, xla::Capture::kAllowed);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_compact(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, compact, xla::Capture::kAllowed);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_generated_dense(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, generated_dense, xla::Capture::kAllowed);
}

/// Loads the kernels that pack or compact such events on the GPUs in use.
RANVIER_EXPORT int ranvier_cuda_prepare_packing(int is_compact, int dtype, int64_t outer,
                                                int64_t length, int64_t inner) {
  return capi::guarded([&] {
    const cuda::detail::EventArray events{nullptr, static_cast<DType>(dtype), outer, length, inner};
    load_on_gpus_in_use(is_compact != 0 ? plan_compact(events, nullptr, nullptr, nullptr)
                                        : plan_bitpack(events, nullptr, 1));
  });
}

/// The same for writing out generated matrices.
RANVIER_EXPORT int ranvier_cuda_prepare_generated_dense(int kind, int64_t groups, int64_t rows,
                                                        int64_t cols) {
  return capi::guarded([&] {
    load_on_gpus_in_use(cuda::detail::plan_write_generated(
        nullptr, static_cast<WeightKind>(kind), groups, rows, cols, nullptr, nullptr, 1));
  });
}
