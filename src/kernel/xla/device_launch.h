// Launches a CUDA kernel whose text travels in the program that calls it: PTX from Numba, or
// CUDA C++ for NVRTC. The text is compiled and loaded on its first launch, and found again by its
// digest. Nothing here knows XLA, so tests drive it against a stand-in for the driver.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ranvier/error.h"
#include "toolchain/cuda_driver.h"
#include "toolchain/files.h"
#include "toolchain/nvrtc.h"

namespace ranvier::xla {

// These two are mirrored in python/ranvier/_kernels/languages/device_kernel.py.
/// A parameter that stands for the address of the next array.
inline constexpr int64_t kAddress = -1;
inline constexpr size_t kMaxParameters = 512;

struct DeviceCode {
  std::string_view digest;    ///< Equal only if the other fields are.
  std::string_view language;  ///< "ptx" or "cuda".
  std::string_view text;
  std::string_view symbol;
};

/// Users' source is never built through the disk cache, which could not see what it includes.
inline toolchain::NvrtcOutput compile_device_source(const std::string& source, int architecture,
                                                    std::vector<std::string> kernels = {}) {
  // CUDA's headers lie beside NVRTC in a toolkit and in the wheels of CUDA 13, and in a sibling
  // wheel in CUDA 12.
  const std::string libraries = toolchain::parent_of(toolchain::nvrtc().path);
  std::vector<std::string> options{"--std=c++17", "-default-device"};
  for (const std::string& root :
       {libraries + "/..", libraries + "/../../cuda_runtime", toolchain::environment("CUDA_HOME"),
        std::string("/usr/local/cuda")}) {
    if (!root.empty()) options.push_back("-I" + root + "/include");
  }
  return toolchain::compile_with_nvrtc({.name = "kernel.cu",
                                        .source = source,
                                        .options = std::move(options),
                                        .name_expressions = std::move(kernels)},
                                       architecture);
}

class DeviceLauncher {
 public:
  /// Enqueues one launch. Every parameter has 64 bits; `address(i)` is that of array i of `arrays`.
  /// The last arrays may have no parameter: they only make XLA copy an input.
  template <class AddressOf>
  void launch(const DeviceCode& code, const cuda::driver::LaunchShape& shape,
              std::span<const int64_t> parameters, int64_t arrays, const AddressOf& address,
              cuda::driver::Stream stream, std::string_view name) {
    if (parameters.size() > kMaxParameters ||
        std::count(parameters.begin(), parameters.end(), kAddress) > arrays) {
      throw InvalidArgument(
          detail::concat(name, ": its parameters do not match the call's ", arrays, " arrays."));
    }
    if (std::find(shape.grid.begin(), shape.grid.end(), 0U) != shape.grid.end()) return;

    std::array<int64_t, kMaxParameters> values;
    std::array<void*, kMaxParameters> pointers;
    int64_t next = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      values[i] =
          parameters[i] == kAddress ? reinterpret_cast<int64_t>(address(next++)) : parameters[i];
      pointers[i] = &values[i];
    }
    Kernel& kernel = find(code, name);
    const cuda::driver::Scope scope(stream);
    cuda::driver::launch(kernel.module.function(scope, kernel.symbol), shape, pointers.data(),
                         stream, kernel.name);
  }

 private:
  struct Kernel {
    Kernel(const DeviceCode& code, std::string_view title)
        : module(
              [is_ptx = code.language == "ptx", text = std::string(code.text)](int architecture) {
                return is_ptx ? text : compile_device_source(text, architecture).image;
              }),
          symbol(code.symbol),
          name(title) {}

    cuda::driver::Module module;
    std::string symbol;
    std::string name;
  };

  Kernel& find(const DeviceCode& code, std::string_view name) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(code.digest);
    if (found != kernels_.end()) return found->second;
    return kernels_.try_emplace(std::string(code.digest), code, name).first->second;
  }

  std::mutex mutex_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

}  // namespace ranvier::xla
