// Products on an NVIDIA GPU. Building against this header needs no CUDA toolkit; running needs a
// driver and NVRTC, of CUDA 12 or 13.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "ranvier/product.h"

namespace ranvier::cuda {

/// Why products cannot run on this machine's GPUs, with the remedy; empty if they can.
std::string unavailable_reason();

/// Bytes of device memory that `run` needs as scratch. Reads no pointer of `product`, and needs no
/// GPU.
size_t scratch_bytes(const Product& product);

/// Compiles the product's kernels, or finds them in the disk cache, and loads them on each GPU that
/// this process already uses. Otherwise the first `run` does so. Reads no pointer of `product`.
void prepare(const Product& product);

/// Enqueues the product on `stream`, a cudaStream_t or CUstream, which may be capturing a graph.
/// The product's arrays and `scratch` lie on the stream's device; `scratch` needs no initialising,
/// and is in use until the stream has done the work.
///
/// Throws InvalidArgument for a bad description. A bad index, offset, active id or probability that
/// a kernel reads makes its group's whole result NaN, and touches no memory outside the arrays.
void run(const Product& product, std::span<std::byte> scratch, void* stream);

}  // namespace ranvier::cuda
