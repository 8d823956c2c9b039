// The layout plans as one operation, which its attribute `problem` describes.
#include "capi/status.h"
#include "layout/engine.h"
#include "toolchain/nvrtc.h"
#include "xla/call.h"

namespace {

using namespace ranvier;
using namespace ranvier::layout;
using namespace ranvier::layout::detail;

/// Reads `Problem.fields` of python/ranvier/layout/_problem.py. `parts` owns the problem's parts.
Problem read_problem(std::span<const int64_t> fields, std::vector<Dims>& parts) {
  const auto take = [&](int64_t count) {
    if (count < 0 || static_cast<size_t>(count) > fields.size()) {
      xla::refuse_other_version();
    }
    const int64_t* taken = fields.data();
    fields = fields.subspan(count);
    return taken;
  };
  const auto take_dims = [&] {
    const int64_t rank = *take(1);
    return Dims(take(rank), rank);
  };
  const int64_t* head = take(7);
  Problem problem{static_cast<Op>(head[0]), head[1] != 0, static_cast<DType>(head[2])};
  problem.number = head[3];
  problem.mode = static_cast<PadMode>(head[4]);
  problem.value = Scalar::from_bits(problem.element, head[5]);
  problem.value.bits[1] = head[6];
  for (Dims* dims : {&problem.shape, &problem.first, &problem.second}) *dims = take_dims();
  while (!fields.empty()) parts.push_back(take_dims());
  problem.parts = parts.data();
  problem.part_count = static_cast<int64_t>(parts.size());
  validate(problem, Dims::kCapacity);
  return problem;
}

void run_call(xla::Call& call, const Stream& stream) {
  std::vector<Dims> parts;
  const Problem problem = read_problem(call.int64_array("problem"), parts);
  const auto view = [&](const XLA_FFI_Buffer& buffer) {
    return TensorMut(buffer.data, problem.element, xla::element_count(buffer),
                     Dims(buffer.dims, buffer.rank));
  };
  // The destination of a WriteSlice is an argument too, which XLA aliases with the result.
  const bool in_place = problem.op == Op::kWriteSlice && !problem.backward;
  std::vector<TensorRef> inputs;
  std::vector<TensorMut> outputs;
  inputs.reserve(call.arg_count());
  outputs.reserve(call.ret_count());
  for (int64_t i = in_place ? 1 : 0; i < call.arg_count(); ++i)
    inputs.emplace_back(view(call.arg(i)));
  for (int64_t i = 0; i < call.ret_count(); ++i) outputs.push_back(view(call.ret(i)));
  run(problem, {inputs.data(), inputs.size(), outputs.data(), outputs.size()}, stream);
}

}  // namespace

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_layout(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, [](xla::Call& call) { run_call(call, Stream::cpu(&call)); });
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_layout(XLA_FFI_CallFrame* frame) {
  return xla::handle(
      frame, [](xla::Call& call) { run_call(call, Stream::cuda(call.stream())); },
      xla::Capture::kAllowed);
}

/// Validates a problem. If `load` is set, also loads its kernels on the GPUs in use.
RANVIER_EXPORT int ranvier_layout_prepare(const int64_t* fields, size_t length, int load) {
  return capi::guarded([&] {
    std::vector<Dims> parts;
    const Problem problem = read_problem({fields, length}, parts);
    if (load != 0) load_cuda_kernels(problem);
  });
}

/// Puts the kernels that add `sums`, a DType, in the disk cache, with no GPU. For -1, those that
/// move.
RANVIER_EXPORT int ranvier_layout_compile(int sums, int architecture) {
  const DType dtype = sums < 0 ? DType::kNone : static_cast<DType>(sums);
  return capi::guarded([&] { toolchain::cached_nvrtc_build(cuda_program(dtype), architecture); });
}
