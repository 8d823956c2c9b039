// The built-in products on the CPU.
#include <cstdio>

#include "capi/status.h"
#include "ranvier/error.h"
#include "xla/product_call.h"

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_product(XLA_FFI_CallFrame* frame) {
  using namespace ranvier;
  return xla::handle(frame, [](xla::Call& call) {
    cpu::run(xla::bind_product(call), xla::scratch_of(call), &call);
  });
}

/// For one shard of a program. An error would leave the other shards waiting at their next
/// collective until XLA ends the process, so bad structure is reported once and gives NaN.
RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_product_or_nan(XLA_FFI_CallFrame* frame) {
  using namespace ranvier;
  return xla::handle(frame, [](xla::Call& call) {
    const Product product = xla::bind_product(call);
    try {
      cpu::run(product, xla::scratch_of(call), &call);
    } catch (const InvalidArgument& error) {
      static std::atomic_flag reported;
      if (!reported.test_and_set()) {
        std::fprintf(stderr, "Ranvier: a shard's product is NaN, because %s\n", error.what());
      }
      // All bits set is a NaN of every floating-point type.
      const int64_t bytes = product.groups * product.result_size() * size_of(product.result_dtype);
      std::fill_n(static_cast<uint8_t*>(product.result), bytes, 0xff);
    }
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
