// The built-in products on the CPU.
#include "capi/status.h"
#include "xla/product_call.h"

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_product(XLA_FFI_CallFrame* frame) {
  using namespace ranvier;
  return xla::handle(frame, [](xla::Call& call) {
    cpu::run(xla::bind_product(call), xla::scratch_of(call), &call);
  });
}

RANVIER_EXPORT int ranvier_cpu_scratch_bytes(const int64_t* signature, int64_t fields,
                                             int64_t* bytes) {
  using namespace ranvier;
  return capi::guarded([&] {
    const Product product = xla::describe_product({signature, static_cast<size_t>(fields)});
    *bytes = static_cast<int64_t>(cpu::scratch_bytes(product));
  });
}
