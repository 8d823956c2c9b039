// Recurrences over time, in float32 or float64: linear scans, and whole passes of the built-in
// cells. No extent may be zero.
#pragma once

#include <cstddef>
#include <string>

#include "ranvier/cpu/executor.h"
#include "ranvier/pararnn/cells.h"
#include "toolchain/cuda_driver.h"

namespace ranvier::rnn::detail {

/// These sweep through time, and share sequences and channels among threads. Each channel's
/// arithmetic is the same however they are shared.
void run_on_cpu(const Scan& scan, bool is_double, cpu::Executor* executor);
void run_on_cpu(const Pass& pass, bool is_double, cpu::Executor* executor);

/// With this, a pass is in float32, and its `inputs` are (batch, steps, heads, inputs),
/// unprojected.
struct Projection {
  int64_t inputs;         ///< Of each head.
  const float* matrices;  ///< (batch, heads, inputs, kInputs * width)
  float* d_matrices;
};

/// A task is a whole head of one sequence, and allocates about three times its matrix.
void run_on_cpu(const Pass& pass, const Projection& projection, cpu::Executor* executor);

/// The elements of scratch that `enqueue` needs. Reads no pointer, and needs no GPU.
int64_t scratch_elements(const Scan& scan);

/// A kernel's source, which depends on neither pointers nor lengths. Its entry point is kEntry.
std::string source_of(const Scan& scan, bool is_double);
std::string source_of(const Pass& pass, bool is_double);
inline constexpr const char* kEntry = "ranvier_recurrence";

/// The kernel for sm_<architecture>, through the disk cache.
std::string image_of(const std::string& source, int architecture);

/// The process's one module for the source.
cuda::driver::Module& module_of(const std::string& source);

/// `module` holds the kernel of `source_of` the same work.
void enqueue(const Scan& scan, bool is_double, void* scratch, cuda::driver::Module& module,
             cuda::driver::Stream stream);
void enqueue(const Pass& pass, cuda::driver::Module& module, cuda::driver::Stream stream);

}  // namespace ranvier::rnn::detail
