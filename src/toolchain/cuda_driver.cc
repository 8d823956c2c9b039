#include "toolchain/cuda_driver.h"

#include <dlfcn.h>

#include <atomic>
#include <type_traits>

#include "ranvier/error.h"

namespace ranvier::cuda::driver {
namespace {

using ranvier::detail::concat;

// Values of cuda.h's enumerations.
constexpr int kMultiprocessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kCooperativeLaunch = 95;
constexpr int kMaxSharedBytesOnRequest = 97;
constexpr int kCooperativeLaunchTooLarge = 720;
constexpr int kStaticSharedBytes = 1;
constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kCaptureModeRelaxed = 2;

/// The shared memory, static and dynamic together, that a kernel may use without asking.
constexpr int64_t kGrantedSharedBytes = int64_t{48} * 1024;

std::atomic<const Api*> substituted{nullptr};

std::string error_name(const Api& cu, int result) {
  const char* name = nullptr;
  const bool is_known = cu.cuGetErrorName(result, &name) == 0 && name != nullptr;
  return is_known ? name : concat("CUDA error ", result);
}

Api load() {
  const auto refuse = [](const std::string& cause) {
    return Error("CUDANotInstalledError",
                 cause + ". Use an NVIDIA GPU with a driver for CUDA 12 or later.");
  };
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw refuse(concat("The CUDA driver is missing (", dlerror(), ")"));
  const auto bind = [&](auto& entry, const char* symbol, bool required = true) {
    entry = reinterpret_cast<std::remove_reference_t<decltype(entry)>>(dlsym(library, symbol));
    if (entry == nullptr && required) {
      throw refuse(concat("The CUDA driver is too old (it lacks ", symbol, ")"));
    }
  };
  Api cu{};
  bind(cu.cuInit, "cuInit");
  bind(cu.cuGetErrorName, "cuGetErrorName");
  bind(cu.cuDriverGetVersion, "cuDriverGetVersion");
  bind(cu.cuDeviceGetCount, "cuDeviceGetCount");
  bind(cu.cuDeviceGet, "cuDeviceGet");
  bind(cu.cuDeviceGetAttribute, "cuDeviceGetAttribute");
  bind(cu.cuDevicePrimaryCtxGetState, "cuDevicePrimaryCtxGetState");
  bind(cu.cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain");
  bind(cu.cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease_v2");
  bind(cu.cuStreamGetCtx, "cuStreamGetCtx");
  bind(cu.cuCtxPushCurrent, "cuCtxPushCurrent_v2");
  bind(cu.cuCtxPopCurrent, "cuCtxPopCurrent_v2");
  bind(cu.cuCtxGetDevice, "cuCtxGetDevice");
  bind(cu.cuCtxGetId, "cuCtxGetId");
  bind(cu.cuThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode");
  bind(cu.cuModuleLoadData, "cuModuleLoadData");
  bind(cu.cuModuleGetFunction, "cuModuleGetFunction");
  bind(cu.cuFuncGetAttribute, "cuFuncGetAttribute");
  bind(cu.cuFuncSetAttribute, "cuFuncSetAttribute");
  bind(cu.cuFuncGetParamInfo, "cuFuncGetParamInfo", /*required=*/false);
  bind(cu.cuLaunchKernel, "cuLaunchKernel");
  bind(cu.cuLaunchCooperativeKernel, "cuLaunchCooperativeKernel");
  bind(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor,
       "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  bind(cu.cuMemsetD8Async, "cuMemsetD8Async");
  bind(cu.cuMemcpyDtoDAsync, "cuMemcpyDtoDAsync_v2");
  if (const int result = cu.cuInit(0); result != 0) {
    throw refuse(concat("The CUDA driver did not start (", error_name(cu, result), ")"));
  }
  return cu;
}

int attribute(int handle, int which) {
  int value = 0;
  check(api().cuDeviceGetAttribute(&value, which, handle), "Querying a GPU");
  return value;
}

Device describe(int handle) {
  return {handle, 10 * attribute(handle, kCapabilityMajor) + attribute(handle, kCapabilityMinor),
          attribute(handle, kMultiprocessorCount)};
}

int current_device() {
  int handle = 0;
  check(api().cuCtxGetDevice(&handle), "Finding the GPU");
  return handle;
}

/// Returns false if the device has no room for that much dynamic shared memory. The request is
/// always for all the room, so that no thread lowers the limit under another's launch.
bool request_shared(Function function, int64_t dynamic_bytes) {
  if (dynamic_bytes == 0) return true;
  int static_bytes = 0;
  check(api().cuFuncGetAttribute(&static_bytes, kStaticSharedBytes, function), "Querying a kernel");
  if (static_bytes + dynamic_bytes <= kGrantedSharedBytes) return true;
  const int room = attribute(current_device(), kMaxSharedBytesOnRequest) - static_bytes;
  if (dynamic_bytes > room) return false;
  check(api().cuFuncSetAttribute(function, kMaxDynamicSharedBytes, room),
        "Requesting shared memory");
  return true;
}

void check_launch(int result, const LaunchShape& shape, const std::string& name) {
  if (result == 0) return;
  const auto& [grid, block, shared_bytes] = shape;
  check(result, concat("Launching ", name, " with grid (", grid[0], ", ", grid[1], ", ", grid[2],
                       "), block (", block[0], ", ", block[1], ", ", block[2], ") and ",
                       shared_bytes, " bytes of shared memory"));
}

/// Loading allocates, which would invalidate a strict capture in progress on this thread.
class RelaxedCapture {
 public:
  RelaxedCapture() : cu_(api()) { cu_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cu_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Api& cu_;
  int mode_ = kCaptureModeRelaxed;
};

}  // namespace

const Api& api() {
  if (const Api* replacement = substituted.load()) return *replacement;
  static const Api real = load();
  return real;
}

void substitute(const Api* replacement) { substituted = replacement; }

void check(int result, const std::string& action, const char* kind) {
  if (result != 0)
    throw Error(kind, concat(action, " failed with ", error_name(api(), result), "."));
}

int version() {
  int value = 0;
  check(api().cuDriverGetVersion(&value), "Reading the driver's version");
  return value;
}

std::vector<Device> devices() {
  int count = 0;
  check(api().cuDeviceGetCount(&count), "Counting GPUs");
  std::vector<Device> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int handle = 0;
    check(api().cuDeviceGet(&handle, ordinal), "Finding a GPU");
    found.push_back(describe(handle));
  }
  return found;
}

int shared_bytes_of(const Device& device) {
  return attribute(device.handle, kMaxSharedBytesOnRequest);
}

bool can_cooperate(const Device& device) {
  return attribute(device.handle, kCooperativeLaunch) != 0;
}

bool is_in_use(const Device& device) {
  unsigned flags = 0;
  int active = 0;
  check(api().cuDevicePrimaryCtxGetState(device.handle, &flags, &active), "Querying a GPU");
  return active != 0;
}

Scope::Scope(Stream stream) {
  if (const int result = api().cuStreamGetCtx(stream, &context_); result != 0) {
    throw Error("KernelExecutionError",
                concat("The stream has no CUDA context (", error_name(api(), result),
                       "). Pass a live stream; for the default one, call cudaSetDevice first."));
  }
  // Each launch passes here and through `context_id`, so no message is made unless it is needed.
  if (const int result = api().cuCtxPushCurrent(context_); result != 0) {
    check(result, "Entering the stream's context");
  }
}

Scope::Scope(const Device& device) : retained_(device.handle) {
  check(api().cuDevicePrimaryCtxRetain(&context_, retained_), "Opening a GPU");
  const int result = api().cuCtxPushCurrent(context_);
  if (result != 0) api().cuDevicePrimaryCtxRelease(retained_);
  check(result, "Entering a GPU's context");
}

// NOLINTNEXTLINE(bugprone-exception-escape): a constructor has already loaded the driver.
Scope::~Scope() {
  api().cuCtxPopCurrent(&context_);
  if (retained_ >= 0) api().cuDevicePrimaryCtxRelease(retained_);
}

Device Scope::device() const { return describe(current_device()); }

uint64_t Scope::context_id() const {
  unsigned long long id = 0;
  if (const int result = api().cuCtxGetId(context_, &id); result != 0) {
    check(result, "Naming a context");
  }
  return id;
}

Function Module::function(const Scope& scope, const std::string& name) {
  const uint64_t context = scope.context_id();
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = loaded_[context];
  if (const auto found = loaded.functions.find(name); found != loaded.functions.end()) {
    return found->second;
  }
  const RelaxedCapture relaxed;
  if (loaded.module == nullptr) {
    const int architecture = scope.device().architecture;
    if (!images_.contains(architecture)) images_.emplace(architecture, build_(architecture));
    void* module = nullptr;
    check(api().cuModuleLoadData(&module, images_[architecture].c_str()),
          concat("Loading the code of ", name, " for sm_", architecture), "KernelLoadError");
    loaded.module = module;
  }
  Function function = nullptr;
  check(api().cuModuleGetFunction(&function, loaded.module, name.c_str()),
        concat("Finding the kernel ", name), "KernelLoadError");
  return loaded.functions[name] = function;
}

void launch(Function function, const LaunchShape& shape, void** arguments, Stream stream,
            const std::string& name) {
  const auto& [grid, block, shared_bytes] = shape;
  if (!request_shared(function, shared_bytes)) {
    throw Error("KernelExecutionError",
                concat("Launching ", name, " failed: ", shared_bytes,
                       " bytes of dynamic shared memory and the kernel's static shared memory "
                       "exceed this GPU's ",
                       attribute(current_device(), kMaxSharedBytesOnRequest),
                       " bytes for a block. Ask for less."));
  }
  const int result = api().cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
                                          block[2], shared_bytes, stream, arguments, nullptr);
  check_launch(result, shape, name);
}

int resident_blocks(Function function, const LaunchShape& shape) {
  const auto& [grid, block, shared_bytes] = shape;
  if (!request_shared(function, shared_bytes)) return 0;
  int blocks = 0;
  check(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &blocks, function, static_cast<int>(block[0] * block[1] * block[2]), shared_bytes),
        "Counting the blocks that fit");
  return blocks;
}

bool launch_together(Function function, const LaunchShape& shape, void** arguments, Stream stream,
                     const std::string& name) {
  const auto& [grid, block, shared_bytes] = shape;
  const int result =
      api().cuLaunchCooperativeKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
                                      block[2], shared_bytes, stream, arguments);
  if (result == kCooperativeLaunchTooLarge) return false;
  check_launch(result, shape, name);
  return true;
}

void fill(void* target, uint8_t value, size_t bytes, Stream stream) {
  if (bytes > 0) check(api().cuMemsetD8Async(target, value, bytes, stream), "A fill");
}

void copy(void* target, const void* source, size_t bytes, Stream stream) {
  if (bytes > 0) check(api().cuMemcpyDtoDAsync(target, source, bytes, stream), "A copy");
}

}  // namespace ranvier::cuda::driver
