// A compiled loop on a GPU.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "fuse/cuda/plan.h"
#include "toolchain/cuda_driver.h"
#include "toolchain/nvrtc.h"

namespace ranvier::fuse {

/// The source of a fitted plan, with the headers and options that it needs.
toolchain::NvrtcProgram program_of(const CudaPlan& gpu);

/// Several threads and devices may use one at once.
class CudaLoop {
 public:
  /// Gives device code for a fitted plan. The default compiles it through the disk cache.
  using Build = std::function<std::string(const CudaPlan& gpu, int architecture)>;

  explicit CudaLoop(const Program& program, Build build = nullptr);

  size_t scratch_bytes() const { return phases_.scratch_bytes; }

  /// Compiles and loads the kernel for each GPU that the process uses.
  void prepare();

  /// Only enqueues. `buffers` are the results, then the arguments, and none that is written may
  /// overlap another, except that a carry's two may be one. They and the scratch memory are aligned
  /// to 16 bytes.
  void run(std::span<void* const> buffers, void* scratch, int64_t steps, bool reverse,
           cuda::driver::Stream stream);

 private:
  struct Kernel {
    Kernel(CudaPlan fitted, const Build& build);

    CudaPlan gpu;
    cuda::driver::LaunchShape shape;
    cuda::driver::Module module;
  };

  /// A kernel of at most that many blocks, which all fit on the scope's device at once.
  Kernel& kernel_for(const cuda::driver::Scope& scope, int64_t most_blocks);

  CudaPlan phases_;
  Build build_;
  std::mutex mutex_;
  std::map<CudaTarget, Kernel> kernels_;
};

}  // namespace ranvier::fuse
