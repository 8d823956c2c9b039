// A stand-in for the CUDA driver that records what it is asked to do. "Device" memory is the
// host's, so fills and copies take effect; kernels run only if `on_launch` runs them.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "toolchain/cuda_driver.h"

namespace ranvier::testing {

/// Replaces the driver for as long as it lives. One at a time, on one thread.
class RecordingDriver {
 public:
  using Stream = cuda::driver::Stream;

  struct Gpu {
    int architecture = 90;
    int multiprocessors = 132;
    bool in_use = true;
    int shared_bytes = 227 * 1024;
    bool can_cooperate = true;
    int resident_blocks = 4;  ///< The occupancy of any kernel.
    /// The most blocks of a cooperative launch, if other processes leave fewer than would fit.
    uint32_t room = ~0U;
  };
  struct LoadedModule {
    int device;
    const char* image;  ///< Lives as long as the cuda::driver::Module.
  };
  struct Kernel {
    std::string name;
    const LoadedModule* module = nullptr;
    int static_shared_bytes = 0;
    int shared_limit = 48 * 1024 - static_shared_bytes;  ///< Of dynamic shared memory.
    std::vector<size_t> parameter_sizes;
  };
  struct Launch {
    const Kernel* kernel;
    cuda::driver::LaunchShape shape;
    Stream stream;
    int device;  ///< Of the context that was current.
    bool is_cooperative = false;
  };

  std::vector<Gpu> gpus;
  /// The size of each parameter, by kernel name, for cuFuncGetParamInfo.
  std::map<std::string, std::vector<size_t>> parameter_sizes;
  /// Of the kernels that are loaded from here on.
  int static_shared_bytes = 0;
  /// The error that an entry point, such as "cuLaunchKernel", returns instead of working.
  std::map<std::string, int> failures;
  /// Called within each launch, while its arguments are valid.
  std::function<void(const Launch&, void** arguments)> on_launch;

  std::vector<std::string> calls;  ///< Every entry point, in order.
  std::deque<LoadedModule> modules;
  std::vector<Launch> launches;
  std::vector<int> context_stack;  ///< Devices.
  int retained = 0;
  int capture_mode = 1;  ///< Thread-local: loading fails as it would within such a capture.

  RecordingDriver() : RecordingDriver({Gpu{}}) {}
  explicit RecordingDriver(std::vector<Gpu> devices) : gpus(std::move(devices)) {
    self = this;
    record_devices();
    record_contexts();
    record_work();
    cuda::driver::substitute(&api_);
  }
  RecordingDriver(const RecordingDriver&) = delete;
  RecordingDriver& operator=(const RecordingDriver&) = delete;
  ~RecordingDriver() { cuda::driver::substitute(nullptr); }

  /// A stream of that device. Its context has the same address.
  Stream stream(int device = 0) { return &gpus[device]; }

 private:
  static constexpr int kInvalidValue = 1, kInvalidContext = 201, kCaptureUnsupported = 900;
  static constexpr int kTooLarge = 720;
  static inline RecordingDriver* self = nullptr;
  static inline std::atomic<uint64_t> generations = 0;

  /// Records a call, and runs `body` unless the call is to fail.
  template <class Body>
  static int enter(const char* name, const Body& body) {
    self->calls.emplace_back(name);
    if (self->failures.contains(name)) return self->failures[name];
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return 0;
    } else {
      return body();
    }
  }
  static int device_of(void* handle) {
    return static_cast<int>(static_cast<Gpu*>(handle) - self->gpus.data());
  }

  void record_devices() {
    api_.cuGetErrorName = [](int error, const char** name) {
      *name = error == kInvalidValue ? "CUDA_ERROR_INVALID_VALUE" : nullptr;
      return *name != nullptr ? 0 : kInvalidValue;
    };
    api_.cuDriverGetVersion = [](int* version) {
      return enter("cuDriverGetVersion", [&] { *version = 13000; });
    };
    api_.cuDeviceGetCount = [](int* count) {
      return enter("cuDeviceGetCount", [&] { *count = static_cast<int>(self->gpus.size()); });
    };
    api_.cuDeviceGet = [](int* device, int ordinal) {
      return enter("cuDeviceGet", [&] { *device = ordinal; });
    };
    api_.cuDeviceGetAttribute = [](int* value, int attribute, int device) {
      return enter("cuDeviceGetAttribute", [&] {
        const Gpu& gpu = self->gpus[device];
        const std::map<int, int> values{{16, gpu.multiprocessors},
                                        {75, gpu.architecture / 10},
                                        {76, gpu.architecture % 10},
                                        {95, gpu.can_cooperate},
                                        {97, gpu.shared_bytes}};
        *value = values.at(attribute);
      });
    };
    api_.cuDevicePrimaryCtxGetState = [](int device, unsigned*, int* active) {
      return enter("cuDevicePrimaryCtxGetState", [&] { *active = self->gpus[device].in_use; });
    };
    api_.cuDevicePrimaryCtxRetain = [](void** context, int device) {
      return enter("cuDevicePrimaryCtxRetain", [&] {
        *context = self->stream(device);
        ++self->retained;
      });
    };
    api_.cuDevicePrimaryCtxRelease = [](int) {
      return enter("cuDevicePrimaryCtxRelease", [] { --self->retained; });
    };
  }

  void record_contexts() {
    api_.cuStreamGetCtx = [](Stream handle, void** context) {
      return enter("cuStreamGetCtx", [&] {
        *context = handle;
        return handle != nullptr ? 0 : kInvalidContext;
      });
    };
    api_.cuCtxPushCurrent = [](void* context) {
      return enter("cuCtxPushCurrent", [&] { self->context_stack.push_back(device_of(context)); });
    };
    api_.cuCtxPopCurrent = [](void**) {
      return enter("cuCtxPopCurrent", [] { self->context_stack.pop_back(); });
    };
    api_.cuCtxGetDevice = [](int* device) {
      return enter("cuCtxGetDevice", [&] { *device = self->context_stack.back(); });
    };
    api_.cuCtxGetId = [](void* context, unsigned long long* id) {
      return enter("cuCtxGetId", [&] { *id = (self->generation_ << 8) + device_of(context); });
    };
    api_.cuThreadExchangeStreamCaptureMode = [](int* mode) {
      return enter("cuThreadExchangeStreamCaptureMode",
                   [&] { std::swap(*mode, self->capture_mode); });
    };
  }

  void record_work() {
    api_.cuModuleLoadData = [](void** module, const void* image) {
      return enter("cuModuleLoadData", [&] {
        if (self->context_stack.empty()) return kInvalidContext;
        if (self->capture_mode != 2) return kCaptureUnsupported;
        self->modules.push_back({self->context_stack.back(), static_cast<const char*>(image)});
        *module = &self->modules.back();
        return 0;
      });
    };
    api_.cuModuleGetFunction = [](void** function, void* module, const char* name) {
      return enter("cuModuleGetFunction", [&] {
        self->kernels_.push_back({.name = name,
                                  .module = static_cast<LoadedModule*>(module),
                                  .static_shared_bytes = self->static_shared_bytes,
                                  .parameter_sizes = self->parameter_sizes[name]});
        *function = &self->kernels_.back();
      });
    };
    api_.cuFuncGetAttribute = [](int* value, int attribute, void* function) {
      return enter("cuFuncGetAttribute", [&] {
        *value = static_cast<Kernel*>(function)->static_shared_bytes;
        return attribute == 1 ? 0 : kInvalidValue;
      });
    };
    api_.cuFuncSetAttribute = [](void* function, int attribute, int value) {
      return enter("cuFuncSetAttribute", [&] {
        auto& kernel = *static_cast<Kernel*>(function);
        const int most = self->gpus[self->context_stack.back()].shared_bytes;
        if (attribute != 8 || kernel.static_shared_bytes + value > most) return kInvalidValue;
        kernel.shared_limit = value;
        return 0;
      });
    };
    api_.cuFuncGetParamInfo = [](void* function, size_t index, size_t* offset, size_t* size) {
      return enter("cuFuncGetParamInfo", [&] {
        const std::vector<size_t>& sizes = static_cast<Kernel*>(function)->parameter_sizes;
        if (index >= sizes.size()) return kInvalidValue;
        *offset = 0;
        for (size_t i = 0; i < index; ++i) *offset += sizes[i];
        *size = sizes[index];
        return 0;
      });
    };
    api_.cuLaunchKernel = [](void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                             unsigned by, unsigned bz, unsigned shared, Stream handle,
                             void** arguments, void**) {
      return enter("cuLaunchKernel", [&] {
        return self->run(
            {static_cast<Kernel*>(function), {{gx, gy, gz}, {bx, by, bz}, shared}, handle},
            arguments);
      });
    };
    api_.cuLaunchCooperativeKernel = [](void* function, unsigned gx, unsigned gy, unsigned gz,
                                        unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                        Stream handle, void** arguments) {
      return enter("cuLaunchCooperativeKernel", [&] {
        const Gpu& gpu = *static_cast<Gpu*>(handle);
        if (!gpu.can_cooperate) return kInvalidValue;
        const uint32_t fitting = gpu.resident_blocks * gpu.multiprocessors;
        if (gx * gy * gz > std::min(fitting, gpu.room)) return kTooLarge;
        const cuda::driver::LaunchShape shape{{gx, gy, gz}, {bx, by, bz}, shared};
        return self->run({static_cast<Kernel*>(function), shape, handle, 0, true}, arguments);
      });
    };
    api_.cuOccupancyMaxActiveBlocksPerMultiprocessor = [](int* blocks, void*, int, size_t) {
      return enter("cuOccupancyMaxActiveBlocksPerMultiprocessor",
                   [&] { *blocks = self->gpus[self->context_stack.back()].resident_blocks; });
    };
    api_.cuMemsetD8Async = [](void* target, unsigned char value, size_t bytes, Stream) {
      return enter("cuMemsetD8Async", [&] { std::memset(target, value, bytes); });
    };
    api_.cuMemcpyDtoDAsync = [](void* target, const void* source, size_t bytes, Stream) {
      return enter("cuMemcpyDtoDAsync", [&] { std::memcpy(target, source, bytes); });
    };
  }

  /// Refuses what hardware refuses.
  int run(Launch launch, void** arguments) {
    if (context_stack.empty()) return kInvalidContext;
    launch.device = context_stack.back();
    const LoadedModule* module = launch.kernel->module;
    if (module != nullptr && module->device != launch.device) return kInvalidContext;
    const auto& [grid, block, shared] = launch.shape;
    const uint64_t threads = uint64_t{block[0]} * block[1] * block[2];
    if (threads - 1 >= 1024 || grid[0] - 1 >= 0x7fffffff || grid[1] - 1 >= 65535 ||
        grid[2] - 1 >= 65535 || static_cast<int>(shared) > launch.kernel->shared_limit) {
      return kInvalidValue;
    }
    launches.push_back(launch);
    if (on_launch) on_launch(launch, arguments);
    return 0;
  }

  cuda::driver::Api api_{};
  std::deque<Kernel> kernels_;
  uint64_t generation_ = ++generations;
};

}  // namespace ranvier::testing
