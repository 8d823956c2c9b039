#include "kernel/xla/user_kernel.h"

#include <sys/mman.h>

#include <cstring>

#include "fuse/cpu/routines.h"
#include "ranvier/kernel/tensor.h"
#include "toolchain/text.h"
#include "xla/call.h"
#include "xla/dtype.h"

namespace ranvier::xla {
namespace {

using jit::Kernel;

/// Calls made through a module's own functions carry all their attributes here, already encoded.
constexpr std::string_view kEncodedAttributes = "ranvier_attributes";

fuse::Invocation::Array array_of(const XLA_FFI_Buffer& buffer) {
  return {buffer.data, {buffer.dims, static_cast<size_t>(buffer.rank)}, dtype_of(buffer.dtype)};
}

RanvierBuffer view(const Kernel& kernel, const fuse::Invocation::Array& array, const char* role,
                   size_t index) {
  const auto rank = static_cast<int32_t>(array.shape.size());
  if (array.dtype == DType::kNone) {
    kernel.reject(
        {"cannot take the dtype of ", role, " ", std::to_string(index),
         ". Use bool, an integer or float of whole bytes other than float8, or a complex type."});
  }
  if (rank > kernel::kMaxDim) {
    kernel.reject({"takes arrays of rank up to 8, but ", role, " ", std::to_string(index),
                   " has rank ", std::to_string(rank), ". Reshape it."});
  }
  return {array.data, array.shape.data(), rank, static_cast<uint8_t>(array.dtype)};
}

uint64_t encode(const Kernel& kernel, size_t index, const XLA_FFI_Scalar& scalar) {
  const DType type = dtype_of(scalar.dtype);
  const jit::Parameter& attribute = kernel.attributes()[index];
  if (!is_real(type)) kernel.reject({"needs a real number for '", attribute.name, "'."});
  if (attribute.type == type ||
      (type == DType::kUInt16 && attribute.type && is_half(*attribute.type))) {
    uint64_t word = 0;
    std::memcpy(&word, scalar.value, size_of(type));
    return word;
  }
  return kernel.encode(
      index, visit_dtype(type, [&](auto tag) -> jit::Scalar {
        using T = typename decltype(tag)::Type;
        using Wide = std::conditional_t<std::is_unsigned_v<T>, uint64_t,
                                        std::conditional_t<std::is_integral_v<T>, int64_t, double>>;
        return convert<Wide>(*static_cast<const T*>(scalar.value));
      }));
}

void check_attribute_names(const Kernel& kernel, const XLA_FFI_Attrs& attrs) {
  toolchain::Strings names;
  for (int64_t i = 0; i < attrs.size; ++i)
    names.emplace_back(attrs.names[i]->ptr, attrs.names[i]->len);
  kernel.check_attribute_names(names);
}

/// The attributes' words: the call's own, or `words` after filling it.
std::span<const uint64_t> read_attributes(const Call& call, const Kernel& kernel, uint64_t* words) {
  const std::vector<jit::Parameter>& attributes = kernel.attributes();
  const auto* encoded = static_cast<const XLA_FFI_Array*>(
      call.find_attribute(kEncodedAttributes, XLA_FFI_AttrType_ARRAY));
  if (encoded != nullptr && encoded->dtype == XLA_FFI_DataType_S64 &&
      kernel.takes_attributes(encoded->size)) {
    return {static_cast<const uint64_t*>(encoded->data), encoded->size};
  }
  const XLA_FFI_Attrs& given = call.frame().attrs;
  const auto count = static_cast<size_t>(given.size);
  if (!kernel.takes_attributes(count)) check_attribute_names(kernel, given);
  for (size_t i = 0; i < count; ++i) {
    const void* scalar = call.find_attribute(attributes[i].name, XLA_FFI_AttrType_SCALAR);
    if (scalar == nullptr) {
      check_attribute_names(kernel, given);
      kernel.reject({"needs a scalar for the attribute '", attributes[i].name, "'."});
    }
    words[i] = encode(kernel, i, *static_cast<const XLA_FFI_Scalar*>(scalar));
  }
  return {words, count};
}

void execute(Call& call, const Kernel& kernel, bool on_gpu) {
  const auto args = static_cast<size_t>(call.arg_count());
  const auto rets = static_cast<size_t>(call.ret_count());
  kernel.check_counts(args, rets);
  RanvierBuffer buffers[jit::kMostParameters];
  for (size_t i = 0; i < args; ++i)
    buffers[i] = view(kernel, array_of(call.arg(static_cast<int64_t>(i))), "input", i);
  for (size_t i = 0; i < rets; ++i) {
    buffers[args + i] = view(kernel, array_of(call.ret(static_cast<int64_t>(i))), "output", i);
  }
  uint64_t words[jit::kMostParameters];
  kernel.run({buffers, args}, {buffers + args, rets}, read_attributes(call, kernel, words),
             on_gpu ? nullptr : &call, on_gpu && kernel.takes_stream() ? call.stream() : nullptr);
}

/// `handle` takes a plain function, so the body reaches it through the thread.
template <class Body>
void* handle_with(void* frame, bool capturable, const Body& body) {
  thread_local const Body* current = nullptr;
  current = &body;
  return handle(
      static_cast<XLA_FFI_CallFrame*>(frame), [](Call& call) { (*current)(call); },
      capturable ? Capture::kAllowed : Capture::kForbidden);
}

void* serve_kernel(void* frame, void* state) {
  const Kernel& kernel = *static_cast<const Kernel*>(state);
  return handle_with(frame, kernel.allows_cuda_graph(),
                     [&](Call& call) { execute(call, kernel, kernel.on_gpu()); });
}

void require_success(const XLA_FFI_Api& api, XLA_FFI_Error* error) {
  if (error == nullptr) return;
  XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  api.XLA_FFI_Error_Destroy(&args);
  throw Error("KernelExecutionError", "XLA could not tie a program to its version of a kernel.");
}

/// XLA's name for the state that ties a program to a kernel: the kernel's address.
XLA_FFI_TypeId* pin_type(const XLA_FFI_Api& api) {
  static XLA_FFI_TypeId id = [&] {
    static const XLA_FFI_TypeInfo info{XLA_FFI_TypeInfo_STRUCT_SIZE, nullptr, [](void*) {}};
    static constexpr char kName[] = "ranvier.kernel";
    XLA_FFI_TypeId assigned{0};
    XLA_FFI_Type_Register_Args args{XLA_FFI_Type_Register_Args_STRUCT_SIZE,
                                    nullptr,
                                    {kName, sizeof(kName) - 1},
                                    &assigned,
                                    &info};
    require_success(api, api.XLA_FFI_Type_Register(&args));
    return assigned;
  }();
  return &id;
}

void pin(const XLA_FFI_CallFrame& frame, const Kernel* kernel) {
  XLA_FFI_State_Set_Args args{XLA_FFI_State_Set_Args_STRUCT_SIZE,
                              nullptr,
                              frame.ctx,
                              XLA_FFI_ExecutionStage_INSTANTIATE,
                              pin_type(*frame.api),
                              const_cast<Kernel*>(kernel)};
  require_success(*frame.api, frame.api->XLA_FFI_State_Set(&args));
}

const Kernel* pinned(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_State_Get_Args args{XLA_FFI_State_Get_Args_STRUCT_SIZE,
                              nullptr,
                              frame.ctx,
                              XLA_FFI_ExecutionStage_INSTANTIATE,
                              pin_type(*frame.api),
                              nullptr};
  require_success(*frame.api, frame.api->XLA_FFI_State_Get(&args));
  return static_cast<const Kernel*>(args.state);
}

/// Makes the function f(x) = function(x, bound): a few instructions, then the two addresses.
void* bind_second_argument(void* (*function)(void*, void*), void* bound) {
#if defined(__x86_64__)
  // endbr64; mov rsi, [rip + 13]; jmp [rip + 15]
  constexpr uint8_t kCode[24] = {0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x8b, 0x35, 13, 0,
                                 0,    0,    0xff, 0x25, 15,   0,    0,    0};
#elif defined(__aarch64__)
  // ldr x1, . + 24; ldr x16, . + 28; br x16
  constexpr uint32_t kCode[6] = {0x580000c1, 0x580000f0, 0xd61f0200};
#else
#error "Named targets need a few instructions for this processor."
#endif
  void* const addresses[] = {bound, reinterpret_cast<void*>(function)};
  constexpr size_t kSize = sizeof(kCode) + sizeof(addresses);
  void* page = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  char* bytes = static_cast<char*>(page);
  std::memcpy(bytes, kCode, sizeof(kCode));
  std::memcpy(bytes + sizeof(kCode), static_cast<const void*>(addresses), sizeof(addresses));
  __builtin___clear_cache(bytes, bytes + kSize);
  if (mprotect(page, kSize, PROT_READ | PROT_EXEC) != 0) {
    toolchain::refuse(
        {"This system forbids executable memory, which a target's name needs. Load with "
         "auto_register=False and call the module's functions."},
        "KernelRegistrationError");
  }
  return page;
}

}  // namespace

void attach(const Kernel& kernel) {
  RanvierKernel* record = kernel.record();
  if (record == nullptr || record->handle != nullptr) return;
  record->state = const_cast<Kernel*>(&kernel);
  record->handle = serve_kernel;
}

void add_routine(const std::string& name, const Kernel& kernel) {
  fuse::add_routine(name, [&kernel](const fuse::Invocation& call) {
    const size_t args = call.inputs.size();
    const size_t rets = call.outputs.size();
    kernel.check_counts(args, rets);
    if (!kernel.takes_attributes(call.settings.size())) kernel.reject({"got other attributes."});
    RanvierBuffer buffers[jit::kMostParameters];
    for (size_t i = 0; i < args; ++i) buffers[i] = view(kernel, call.inputs[i], "input", i);
    for (size_t i = 0; i < rets; ++i)
      buffers[args + i] = view(kernel, call.outputs[i], "output", i);
    kernel.run({buffers, args}, {buffers + args, rets},
               {reinterpret_cast<const uint64_t*>(call.settings.data()), call.settings.size()},
               call.executor, nullptr);
  });
}

NamedTarget::NamedTarget(const Kernel& kernel, bool on_gpu)
    : first_(&kernel),
      current_(&kernel),
      on_gpu_(on_gpu),
      handler_(bind_second_argument(serve, this)) {}

NamedTarget* NamedTarget::make(const Kernel& kernel, bool on_gpu) {
  return new NamedTarget(kernel, on_gpu);
}

void NamedTarget::check_replacement(const Kernel& kernel) const {
  if (on_gpu_ && first_->allows_cuda_graph() && !kernel.allows_cuda_graph()) {
    toolchain::refuse(
        {"XLA already records this target in CUDA graphs, which '", kernel.record()->name,
         "' does not allow. Give it another name or target_prefix."},
        "KernelRegistrationError");
  }
}

void NamedTarget::replace(const Kernel& kernel) {
  check_replacement(kernel);
  was_replaced_ = true;
  current_ = &kernel;
}

void* NamedTarget::serve(void* frame, void* target) {
  const NamedTarget& self = *static_cast<const NamedTarget*>(target);
  return handle_with(frame, self.first_->allows_cuda_graph(), [&](Call& call) {
    if (call.frame().stage == XLA_FFI_ExecutionStage_INSTANTIATE) {
      pin(call.frame(), self.current_);
    } else if (self.on_gpu_) {
      execute(call, *self.current_, true);
    } else {
      execute(call, self.was_replaced_ ? *pinned(call.frame()) : *self.first_, false);
    }
  });
}

}  // namespace ranvier::xla
