// One library that passes for both libcuda.so.1 and NVRTC; see stand_in_gpu.py. The driver is the
// recording one, and launches run under the emulator. A "cubin" is its source text.
#include <stdexcept>

#include "../../cpp/cuda/emulator.h"
#include "../../cpp/cuda/recording_driver.h"

namespace {

using ranvier::testing::RecordingDriver;
using Kernel = void (*)(void* parameter);

const ranvier::cuda::driver::Api* entries = nullptr;

/// Calls run on the second GPU, so that one in a default context fails.
RecordingDriver& driver() {
  const RecordingDriver::Gpu small{.multiprocessors = 2, .resident_blocks = 2};
  static RecordingDriver instance({small, small});
  return instance;
}

void run(Kernel kernel, const RecordingDriver::Launch& launch, void* parameter) {
  if (kernel == nullptr) throw std::logic_error("The host's compiler refused the kernel.");
  if (launch.stream != driver().stream(1)) throw std::logic_error("This is not XLA's stream.");
  const auto& [grid, block, shared_bytes] = launch.shape;
  const std::function<void()> body = [&] { kernel(parameter); };
  const uint64_t seed = driver().launches.size();
  if (block[0] == 1) return body();
  if (launch.kernel->name != "ranvier_loop") {
    return ranvier::testing::emulate(grid[0], grid[1], seed, body);
  }
  ranvier::testing::emulate_together(grid[0], block[0], shared_bytes, seed, body, grid[2]);
}

template <class T>
int give(T* target, T value) {
  *target = value;
  return 0;
}

}  // namespace

void ranvier::cuda::driver::substitute(const Api* replacement) { entries = replacement; }

extern "C" {

/// Returns the stream for XLA's calls.
void* start(Kernel (*find)(const char* source, const char* name)) {
  driver().on_launch = [find](const RecordingDriver::Launch& launch, void** arguments) {
    run(find(launch.kernel->module->image, launch.kernel->name.c_str()), launch, arguments[0]);
  };
  return driver().stream(1);
}

int launches() { return static_cast<int>(driver().launches.size()); }
int modules() { return static_cast<int>(driver().modules.size()); }
int open_contexts() { return static_cast<int>(driver().context_stack.size()) + driver().retained; }

// The loader asks `find_<name>` for the symbol's address, so no signature is repeated here.
#define RANVIER_ENTRY(name, version)                                     \
  void* find_##name() { return reinterpret_cast<void*>(entries->name); } \
  [[gnu::ifunc("find_" #name)]] void name##version();

// NOLINTBEGIN(readability-identifier-naming): these are NVIDIA's names.
RANVIER_ENTRY(cuGetErrorName, )
RANVIER_ENTRY(cuDriverGetVersion, )
RANVIER_ENTRY(cuDeviceGetCount, )
RANVIER_ENTRY(cuDeviceGet, )
RANVIER_ENTRY(cuDeviceGetAttribute, )
RANVIER_ENTRY(cuDevicePrimaryCtxGetState, )
RANVIER_ENTRY(cuDevicePrimaryCtxRetain, )
RANVIER_ENTRY(cuDevicePrimaryCtxRelease, _v2)
RANVIER_ENTRY(cuStreamGetCtx, )
RANVIER_ENTRY(cuCtxPushCurrent, _v2)
RANVIER_ENTRY(cuCtxPopCurrent, _v2)
RANVIER_ENTRY(cuCtxGetDevice, )
RANVIER_ENTRY(cuCtxGetId, )
RANVIER_ENTRY(cuThreadExchangeStreamCaptureMode, )
RANVIER_ENTRY(cuModuleLoadData, )
RANVIER_ENTRY(cuModuleGetFunction, )
RANVIER_ENTRY(cuFuncGetAttribute, )
RANVIER_ENTRY(cuFuncSetAttribute, )
RANVIER_ENTRY(cuLaunchKernel, )
RANVIER_ENTRY(cuLaunchCooperativeKernel, )
RANVIER_ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, )
RANVIER_ENTRY(cuMemsetD8Async, )
RANVIER_ENTRY(cuMemcpyDtoDAsync, _v2)

int cuInit() { return 0; }

int nvrtcVersion(int* major, int* minor) { return give(major, 13) + give(minor, 0); }
int nvrtcGetNumSupportedArchs(int* count) { return give(count, 1); }
int nvrtcGetSupportedArchs(int* architectures) { return give(architectures, 90); }
int nvrtcCreateProgram(const char** program, const char* source) { return give(program, source); }
int nvrtcCompileProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcGetCUBINSize(const char* program, size_t* bytes) {
  return give(bytes, std::strlen(program) + 1);
}
int nvrtcGetCUBIN(const char* program, char* image) {
  std::memcpy(image, program, std::strlen(program) + 1);
  return 0;
}
const char* nvrtcGetErrorString() { return "not implemented"; }
int nvrtcAddNameExpression() { return 1; }
int nvrtcGetLoweredName() { return 1; }
int nvrtcGetProgramLogSize() { return 1; }
int nvrtcGetProgramLog() { return 1; }
int nvrtcGetPTXSize() { return 1; }
int nvrtcGetPTX() { return 1; }
// NOLINTEND(readability-identifier-naming)
}
