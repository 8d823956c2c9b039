// Runs machine code that was compiled inside this process, such as a Numba kernel.
//
// A program names its kernel by a digest of the code rather than by an address, so that JAX's
// compilation cache can hold it, and an exported one never finds other code. Kernels are never
// unregistered: nothing says when the last program that calls one has gone.
#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <unordered_map>

#include "capi/status.h"
#include "fuse/cpu/routines.h"
#include "ranvier/error.h"
#include "xla/call.h"

namespace ranvier::xla {
namespace {

// These two limits and the types below are mirrored in
// python/ranvier/_kernels/languages/numba_entry.py.
constexpr int64_t kMaxArrays = 256;
constexpr size_t kMessageBytes = 4096;

/// A row-major array, whose element type and rank the kernel knows.
struct Array {
  void* data;
  const int64_t* shape;
};

struct NativeKernel {
  /// Calls `code` on the inputs, then the outputs. Returns 0, or 1 after writing a message.
  int32_t (*entry)(void* code, const Array* arrays, char* message);
  void* code;
  const char* name;
  /// If not null, called first on the same thread, with `threads`.
  void (*set_threads)(int64_t);
  int64_t threads;
  /// Nonzero if the kernel's thread pool, or `loop_error`, serves only one caller at a time.
  int64_t exclusive;
  /// If not null, where a thread of a parallel loop leaves the message of its failure.
  char* loop_error;
};

class KernelTable {
 public:
  void add(int64_t key, const NativeKernel& kernel) {
    const std::unique_lock lock(mutex_);
    if (!kernels_.try_emplace(key, kernel).second) {
      throw Error("KernelRegistrationError", detail::concat("Kernel key ", key, " is taken."));
    }
  }

  const NativeKernel& find(int64_t key) const {
    const std::shared_lock lock(mutex_);
    const auto found = kernels_.find(key);
    if (found == kernels_.end()) {
      throw InvalidArgument(
          "This program calls a Numba kernel that another process compiled. Call that kernel here "
          "first, on the same shapes and types, or trace the program again.");
    }
    return found->second;
  }

 private:
  mutable std::shared_mutex mutex_;
  std::unordered_map<int64_t, NativeKernel> kernels_;
};

std::mutex exclusive_pool;

/// Never destroyed, since XLA's threads may still be running kernels when the process exits.
KernelTable& table() {
  static auto* const instance = new KernelTable;
  return *instance;
}

/// `array_at(i)` gives the inputs, then the outputs.
template <class ArrayAt>
void execute(std::span<const int64_t> key, int64_t count, const ArrayAt& array_at) {
  if (key.size() != 1) {
    refuse_other_version();
  }
  const NativeKernel& kernel = table().find(key[0]);

  std::array<Array, kMaxArrays> arrays;
  // Any results beyond the limit only make XLA copy an input; no kernel takes them.
  for (int64_t i = 0; i < std::min(count, kMaxArrays); ++i) arrays[i] = array_at(i);

  std::unique_lock turn(exclusive_pool, std::defer_lock);
  if (kernel.exclusive != 0) turn.lock();
  if (kernel.set_threads != nullptr) kernel.set_threads(kernel.threads);

  std::array<char, kMessageBytes> message;
  message[0] = '\0';
  if (kernel.loop_error != nullptr) kernel.loop_error[0] = '\0';
  const bool has_failed = kernel.entry(kernel.code, arrays.data(), message.data()) != 0;
  const bool loop_has_failed = kernel.loop_error != nullptr && kernel.loop_error[0] != '\0';
  if (has_failed || loop_has_failed) {
    const char* cause = loop_has_failed ? kernel.loop_error : message.data();
    throw std::runtime_error(detail::concat(kernel.name, " ", cause));
  }
}

void run(Call& call) {
  const int64_t inputs = call.arg_count();
  execute(call.int64_array("kernel"), inputs + call.ret_count(), [&](int64_t i) {
    const XLA_FFI_Buffer& buffer = i < inputs ? call.arg(i) : call.ret(i - inputs);
    return Array{buffer.data, buffer.dims};
  });
}

void run_in_loop(const fuse::Invocation& call) {
  const int64_t inputs = std::ssize(call.inputs);
  execute(call.settings, inputs + std::ssize(call.outputs), [&](int64_t i) {
    const auto& array = i < inputs ? call.inputs[i] : call.outputs[i - inputs];
    return Array{array.data, array.shape.data()};
  });
}

}  // namespace

RANVIER_EXPORT int ranvier_add_native_kernel(int64_t key, const void* kernel) {
  return capi::guarded([&] {
    table().add(key, *static_cast<const NativeKernel*>(kernel));
    fuse::add_routine("a Numba kernel", run_in_loop);
  });
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_native_kernel(XLA_FFI_CallFrame* frame) {
  return handle(frame, run);
}

}  // namespace ranvier::xla
