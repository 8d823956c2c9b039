// The CUDA driver, loaded at run time so that the engine builds and loads without it.
//
// Nothing here allocates device memory or waits for a device, and all of it may be called while a
// stream is being captured. Failures throw Error("KernelExecutionError") unless noted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace ranvier::cuda::driver {

using Context = void*;   ///< CUcontext
using Stream = void*;    ///< CUstream
using Function = void*;  ///< CUfunction

/// The entry points in use, named and typed as in cuda.h. Each returns a CUresult.
struct Api {
  int (*cuInit)(unsigned flags);
  int (*cuGetErrorName)(int error, const char** name);
  int (*cuDriverGetVersion)(int* version);
  int (*cuDeviceGetCount)(int* count);
  int (*cuDeviceGet)(int* device, int ordinal);
  int (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  int (*cuDevicePrimaryCtxGetState)(int device, unsigned* flags, int* active);
  int (*cuDevicePrimaryCtxRetain)(Context* context, int device);
  int (*cuDevicePrimaryCtxRelease)(int device);
  int (*cuStreamGetCtx)(Stream stream, Context* context);
  int (*cuCtxPushCurrent)(Context context);
  int (*cuCtxPopCurrent)(Context* context);
  int (*cuCtxGetDevice)(int* device);
  int (*cuCtxGetId)(Context context, unsigned long long* id);
  int (*cuThreadExchangeStreamCaptureMode)(int* mode);
  int (*cuModuleLoadData)(void** module, const void* image);
  int (*cuModuleGetFunction)(Function* function, void* module, const char* name);
  int (*cuFuncGetAttribute)(int* value, int attribute, Function function);
  int (*cuFuncSetAttribute)(Function function, int attribute, int value);
  int (*cuFuncGetParamInfo)(Function function, size_t index, size_t* offset, size_t* size);
  int (*cuLaunchKernel)(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        Stream stream, void** arguments, void** extra);
  int (*cuLaunchCooperativeKernel)(Function function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, Stream stream,
                                   void** arguments);
  int (*cuOccupancyMaxActiveBlocksPerMultiprocessor)(int* blocks, Function function, int threads,
                                                     size_t shared_bytes);
  int (*cuMemsetD8Async)(void* target, unsigned char value, size_t bytes, Stream stream);
  int (*cuMemcpyDtoDAsync)(void* target, const void* source, size_t bytes, Stream stream);
};

/// The initialised driver. Throws Error("CUDANotInstalledError") if there is none for CUDA 12 or
/// later. `cuFuncGetParamInfo` is null before CUDA 12.4.
const Api& api();

/// Makes `api()` return `replacement`, or the real driver again if it is null. For tests.
void substitute(const Api* replacement);

/// Throws unless `result` is success. The message is "<action> failed with <the error's name>."
void check(int result, const std::string& action, const char* kind = "KernelExecutionError");

/// The newest CUDA that the driver supports, as 1000 major + 10 minor.
int version();

struct Device {
  int handle = 0;
  int architecture = 0;  ///< 90 for compute capability 9.0.
  int multiprocessors = 0;
};

/// The most shared memory that a block can ask for.
int shared_bytes_of(const Device& device);

/// Whether the device can promise that all blocks of a launch run at once.
bool can_cooperate(const Device& device);

/// The visible devices. Makes no context.
std::vector<Device> devices();

/// Makes a context current for this thread, until destruction.
class Scope {
 public:
  /// The context of `stream`. For a default stream that is the thread's current one.
  explicit Scope(Stream stream);
  /// The primary context of `device`, which the CUDA runtime and XLA use.
  explicit Scope(const Device& device);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  Device device() const;
  /// Never reused within a process, as a context's address may be.
  uint64_t context_id() const;

 private:
  Context context_ = nullptr;
  int retained_ = -1;
};

/// Whether something in this process already uses the device's primary context.
bool is_in_use(const Device& device);

/// Device code for any number of devices and threads. It is loaded into a context when first needed
/// there, and stays for as long as the context, since a captured graph may still refer to it.
class Module {
 public:
  /// `build(architecture)` gives a cubin, a fatbin or PTX. It is called once per architecture.
  explicit Module(std::function<std::string(int architecture)> build) : build_(std::move(build)) {}

  /// The kernel of that symbol name in the scope's context. Throws what `build` throws, or
  /// Error("KernelLoadError").
  Function function(const Scope& scope, const std::string& name);

 private:
  struct Loaded {
    void* module = nullptr;
    std::map<std::string, Function> functions;
  };

  std::function<std::string(int)> build_;
  std::mutex mutex_;
  std::map<int, std::string> images_;
  std::map<uint64_t, Loaded> loaded_;
};

struct LaunchShape {
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> block{1, 1, 1};
  uint32_t shared_bytes = 0;  ///< Dynamic shared memory, beside the kernel's static.
};

/// Enqueues a kernel, within a Scope of the stream. `arguments` points at each parameter's value;
/// `name` is for messages. Shared memory of over 48 KiB in all is requested first.
void launch(Function function, const LaunchShape& shape, void** arguments, Stream stream,
            const std::string& name);

/// How many such blocks a multiprocessor of the current context holds at once. Requests their
/// shared memory for later launches.
int resident_blocks(Function function, const LaunchShape& shape);

/// As `launch`, after `resident_blocks`, with all blocks running at once. Returns false, and
/// enqueues nothing, if the device has no room for that.
bool launch_together(Function function, const LaunchShape& shape, void** arguments, Stream stream,
                     const std::string& name);

/// These enqueue nothing for zero bytes.
void fill(void* target, uint8_t value, size_t bytes, Stream stream);
void copy(void* target, const void* source, size_t bytes, Stream stream);

}  // namespace ranvier::cuda::driver
