// The recurrences of `ranvier.pararnn`, whose _scan.py and _passes.py list the buffers.
#include "pararnn/recurrence.h"

#include <sys/mman.h>

#include <cstdio>

#include "capi/status.h"
#include "xla/call.h"
#include "xla/dtype.h"

namespace {

using namespace ranvier;
using rnn::detail::Pass;
using rnn::detail::Projection;
using rnn::detail::Scan;
using Fields = std::span<const int64_t>;

void expect(bool holds) {
  if (!holds) {
    xla::refuse_other_version();
  }
}

/// A call's work, with null pointers. Its first field says whether the type is double.
Scan describe_scan(Fields f) {
  expect(f.size() == 6);
  return {f[1], f[2], f[3], f[4], f[5] != 0};
}

Pass describe_pass(Fields f) {
  expect(f.size() == 16);
  Pass pass{f[1], f[2], f[3], f[4], f[5] != 0, f[6] != 0, static_cast<uint32_t>(f[7])};
  pass.most_iterations = f[8];
  pass.stops_early = f[9] != 0;
  pass.is_checked = f[10] != 0;
  pass.relaxation = bit_cast<double>(f[11]);
  pass.tolerance = bit_cast<double>(f[12]);
  return pass;
}

bool is_double(const xla::Call& call) { return xla::dtype_of(call.ret(0)) == DType::kFloat64; }

Scan bind_scan(const xla::Call& call) {
  Scan scan = describe_scan(call.int64_array("signature"));
  scan.matrices = call.arg(0).data;
  scan.offsets = call.arg(1).data;
  scan.results = call.ret(0).data;
  return scan;
}

/// Sets `projection` too, if the call has one.
Pass bind_pass(const xla::Call& call, Projection& projection) {
  const Fields fields = call.int64_array("signature");
  Pass pass = describe_pass(fields);
  const int states = pass.is_lstm ? 2 : 1;
  int64_t arg = 0;
  int64_t ret = 0;
  pass.weights = call.arg(arg++).data;
  pass.initial = call.arg(arg++).data;
  pass.inputs = call.arg(arg++).data;
  projection.inputs = fields[15];
  if (projection.inputs > 0) projection.matrices = static_cast<float*>(call.arg(arg++).data);
  for (int k = 0; k < states; ++k) {
    pass.states[k] = (pass.is_backward ? call.arg(arg++) : call.ret(ret++)).data;
  }
  if (!pass.is_backward) return pass;
  pass.d_weights = call.ret(ret++).data;
  pass.d_initial = call.ret(ret++).data;
  pass.d_inputs = call.ret(ret++).data;
  if (projection.inputs > 0) projection.d_matrices = static_cast<float*>(call.ret(ret++).data);
  for (int k = 0; k < states; ++k) {
    if ((fields[13] >> k & 1) != 0) pass.d_states[k] = call.arg(arg++).data;
    if (fields[14] != 0) pass.adjoints[k] = call.ret(ret++).data;
  }
  return pass;
}

/// XLA maps large buffers afresh for each run, and faulting them in 4 KiB at a time takes about as
/// long as the kernel. This is only advice, and stays within the results.
void ask_for_huge_pages(const xla::Call& call) {
  constexpr size_t kHugePage = size_t{1} << 21;
  for (int64_t i = 0; i < call.ret_count(); ++i) {
    void* start = call.ret(i).data;
    size_t bytes = xla::element_count(call.ret(i)) * (is_double(call) ? 8 : 4);
    if (std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
      madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
  }
}

void cpu_pass(xla::Call& call) {
  ask_for_huge_pages(call);
  Projection projection{};
  const Pass pass = bind_pass(call, projection);
  if (projection.inputs == 0) return run_on_cpu(pass, is_double(call), &call);
  expect(!is_double(call));
  run_on_cpu(pass, projection, &call);
}

void cuda_scan(xla::Call& call) {
  const Scan scan = bind_scan(call);
  expect(xla::element_count(call.ret(1)) >= scratch_elements(scan));
  auto& module = rnn::detail::module_of(source_of(scan, is_double(call)));
  enqueue(scan, is_double(call), call.ret(1).data, module, call.stream());
}

void cuda_pass(xla::Call& call) {
  Projection projection{};
  Pass pass = bind_pass(call, projection);
  expect(projection.inputs == 0);
  if (!pass.is_backward) pass.errors = call.ret(call.ret_count() - 1).data;
  enqueue(pass, rnn::detail::module_of(source_of(pass, is_double(call))), call.stream());
}

/// Copies each sequence's fault. Unless all are zero, it fails with the message, or prints it once.
void require(xla::Call& call) {
  const auto* faults = static_cast<const float*>(call.arg(0).data);
  const float* end = faults + xla::element_count(call.arg(0));
  std::copy(faults, end, static_cast<float*>(call.ret(0).data));
  const float* first = std::find_if(faults, end, [](float fault) { return fault != 0; });
  if (first == end) return;
  const std::string message = detail::concat(call.string("message"), " Sequence ", first - faults,
                                             " is off by ", *first, ".");
  if (call.string("action") == "raise") throw Error("KernelExecutionError", message);
  static std::atomic_flag reported;
  if (!reported.test_and_set()) {
    std::fprintf(stderr, "Ranvier: a shard's result is NaN. %s\n", message.c_str());
  }
}

}  // namespace

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_linear_scan(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame,
                     [](xla::Call& call) { run_on_cpu(bind_scan(call), is_double(call), &call); });
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_cell_pass(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, cpu_pass);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_require(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, require);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_linear_scan(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, cuda_scan, xla::Capture::kAllowed);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_cell_pass(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, cuda_pass, xla::Capture::kAllowed);
}

/// Gives the elements of scratch that the call needs. With an architecture above 0, it also puts
/// the kernel in the disk cache; with one below, it loads it on the GPUs in use.
RANVIER_EXPORT int ranvier_cuda_prepare_recurrence(const int64_t* signature, size_t length,
                                                   int is_scan, int architecture,
                                                   int64_t* scratch) {
  namespace driver = cuda::driver;
  return capi::guarded([&] {
    const Fields fields(signature, length);
    *scratch = is_scan != 0 ? scratch_elements(describe_scan(fields)) : 0;
    const std::string source = is_scan != 0 ? source_of(describe_scan(fields), fields[0] != 0)
                                            : source_of(describe_pass(fields), fields[0] != 0);
    if (architecture > 0) rnn::detail::image_of(source, architecture);
    if (architecture >= 0) return;
    for (const driver::Device& device : driver::devices()) {
      if (!driver::is_in_use(device)) continue;
      rnn::detail::module_of(source).function(driver::Scope(device), rnn::detail::kEntry);
    }
  });
}
