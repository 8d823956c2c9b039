#include "capi/status.h"
#include "ranvier/cpu/generated.h"
#include "xla/generated_call.h"

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_generated_dense(XLA_FFI_CallFrame* frame) {
  using namespace ranvier;
  return xla::handle(frame, [](xla::Call& call) {
    const xla::GeneratedDenseCall dense = xla::bind_generated_dense(call);
    for (int64_t group = 0; group < dense.groups; ++group) {
      const int64_t offset = group * dense.rows * dense.cols;
      cpu::write_dense(cpu::generated_rows(dense.rows, dense.cols, dense.generators + 3 * group),
                       dense.kind, dense.pattern + offset,
                       dense.draws == nullptr ? nullptr : dense.draws + offset, &call);
    }
  });
}
