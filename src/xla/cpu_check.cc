// The handler of python/ranvier/_runtime/traced.py.
#include <algorithm>

#include "capi/status.h"
#include "cpu/requirement.h"
#include "xla/call.h"
#include "xla/dtype.h"

/// Takes flags and the values that they judge. Its result is the flags, if all are set.
RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_check(XLA_FFI_CallFrame* frame) {
  using namespace ranvier;
  return xla::handle(frame, [](xla::Call& call) {
    const auto* flags = static_cast<const uint8_t*>(call.arg(0).data);
    const XLA_FFI_Buffer& values = call.arg(1);
    const int64_t count = xla::element_count(values);
    const cpu::Requirement requirement{std::string(call.string("name")),
                                       std::string(call.string("rule")),
                                       call.int64_array("trial_size")[0]};
    requirement.check(flags, values.data, xla::dtype_of(values), count);
    std::fill_n(static_cast<uint8_t*>(call.ret(0).data), count, 1);
  });
}
