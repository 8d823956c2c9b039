// Chooses a kernel whose blocks all fit on the device, and launches it.
#include "fuse/cuda/loop.h"

#include "cuda/program.h"
#include "ranvier/error.h"
#include "ranvier/fuse/cuda_launch.h"

namespace ranvier::fuse {
namespace {

namespace driver = cuda::driver;

constexpr const char* kLoop = "ranvier_loop";
constexpr const char* kGather = "ranvier_gather";
constexpr const char* kTable = "ranvier_table";

std::string compile(const CudaPlan& gpu, int architecture) {
  return toolchain::cached_nvrtc_build(program_of(gpu), architecture).image;
}

}  // namespace

toolchain::NvrtcProgram program_of(const CudaPlan& gpu) {
  toolchain::NvrtcProgram program = cuda::detail::program_from("fused_scan.cu", emit_cuda(gpu));
  // As on the CPU, each operation is rounded by itself, and subnormal float32 counts as zero.
  // Subnormal float64 is kept, and matrix products ask for their fused multiply-adds by name.
  program.options.insert(program.options.end(), {"--fmad=false", "--ftz=true", "-w"});
  return program;
}

CudaLoop::Kernel::Kernel(CudaPlan fitted, const Build& build)
    : gpu(std::move(fitted)),
      shape{{static_cast<uint32_t>(gpu.blocks), 1, static_cast<uint32_t>(gpu.groups())},
            {static_cast<uint32_t>(gpu.threads), 1, 1},
            static_cast<uint32_t>(gpu.shared_bytes)},
      module([this, &build](int architecture) { return build(gpu, architecture); }) {}

CudaLoop::CudaLoop(const Program& program, Build build)
    : phases_(list_phases(program)), build_(build ? std::move(build) : compile) {}

CudaLoop::Kernel& CudaLoop::kernel_for(const driver::Scope& scope, int64_t most_blocks) {
  const driver::Device device = scope.device();
  CudaTarget target{.multiprocessors = device.multiprocessors,
                    .most_blocks = driver::can_cooperate(device) ? most_blocks : 1,
                    .shared_bytes = driver::shared_bytes_of(device)};
  const std::scoped_lock lock(mutex_);
  for (;;) {
    auto found = kernels_.find(target);
    if (found == kernels_.end()) {
      found = kernels_.try_emplace(target, fit(phases_, target), build_).first;
    }
    Kernel& kernel = found->second;
    const int64_t room =
        int64_t{device.multiprocessors} *
        driver::resident_blocks(kernel.module.function(scope, kLoop), kernel.shape);
    if (kernel.gpu.most_gathered() >= 0) kernel.module.function(scope, kGather);  // Loads it.
    if (room >= kernel.gpu.blocks) return kernel;
    if (room > 0) {
      target.most_blocks = room;
    } else if (target.shared_bytes > 0) {
      target.shared_bytes = kernel.gpu.shared_bytes / 2;
    } else {
      throw Error("KernelLoadError",
                  detail::concat("fused_scan: a block of ", kernel.gpu.threads,
                                 " threads does not fit on this GPU. Use lax.scan."));
    }
  }
}

void CudaLoop::prepare() {
  for (const driver::Device& device : driver::devices()) {
    if (driver::is_in_use(device)) kernel_for(driver::Scope(device), CudaTarget{}.most_blocks);
  }
}

void CudaLoop::run(std::span<void* const> buffers, void* scratch, int64_t steps, bool reverse,
                   driver::Stream stream) {
  const driver::Scope scope(stream);
  Kernel* kernel = &kernel_for(scope, CudaTarget{}.most_blocks);
  driver::fill(scratch, 0, scratch_bytes(), stream);
  const auto launch = [&](bool is_loop, CudaLaunch& parameter) {
    void* arguments[] = {&parameter};
    if (!is_loop) {
      return driver::launch(kernel->module.function(scope, kTable), {}, arguments, stream, kTable);
    }
    // A process that shares its GPU may get less than the occupancy promised.
    for (; kernel->gpu.blocks > 1; kernel = &kernel_for(scope, kernel->gpu.blocks / 2)) {
      const driver::Function loop = kernel->module.function(scope, kLoop);
      if (driver::launch_together(loop, kernel->shape, arguments, stream, kLoop)) return;
    }
    driver::launch(kernel->module.function(scope, kLoop), kernel->shape, arguments, stream, kLoop);
    if (const int64_t elements = kernel->gpu.most_gathered(); elements >= 0) {
      const auto blocks =
          static_cast<uint32_t>(cuda::detail::Grid{scope.device().multiprocessors}.for_threads(
              elements, cuda::detail::kManyWaves));
      driver::launch(kernel->module.function(scope, kGather),
                     {{blocks, 1, 1}, {cuda::detail::kBlock, 1, 1}}, arguments, stream, kGather);
    }
  };
  for_each_launch(steps, reverse, static_cast<char*>(scratch), buffers.data(), std::ssize(buffers),
                  launch);
}

}  // namespace ranvier::fuse
