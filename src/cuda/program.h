// From a plan to device code, and from there to a stream.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cuda/plan.h"
#include "toolchain/cuda_driver.h"
#include "toolchain/nvrtc.h"

namespace ranvier::cuda::detail {

struct Header {
  std::string_view name;  ///< As in an #include line.
  std::string_view text;
};

/// The headers that reach the GPU, as they were when the library was built.
std::span<const Header> embedded_headers();

/// The FixedKind of a variant, as source text.
std::string kind_of(const Variant& variant);

/// A source that may include the embedded headers.
toolchain::NvrtcProgram program_from(std::string name, std::string source);

/// The plan's kind, and an entry point ranvier_<kernel> for each of its kernels.
toolchain::NvrtcProgram program_of(const Plan& plan);

/// The process's one module for the plan's variant and kernels. It is built through the disk cache.
driver::Module& module_of(const Plan& plan);

/// Has the plan's kernels ready in the scope's context.
void load(const Plan& plan, const driver::Scope& scope);

/// The same on every GPU that this process already uses.
void load_on_gpus_in_use(const Plan& plan);

/// Enqueues the plan's launches. `scope` is the stream's.
void enqueue(const Plan& plan, driver::Module& module, const driver::Scope& scope,
             driver::Stream stream);

/// Enqueues the plan that `make_plan(multiprocessors)` gives for the stream's device.
template <class MakePlan>
void run_on(driver::Stream stream, const MakePlan& make_plan) {
  const driver::Scope scope(stream);
  const Plan plan = make_plan(scope.device().multiprocessors);
  enqueue(plan, module_of(plan), scope, stream);
}

}  // namespace ranvier::cuda::detail
