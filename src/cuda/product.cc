#include "cuda/program.h"
#include "ranvier/cuda_product.h"
#include "ranvier/error.h"

namespace ranvier::cuda {

using ranvier::detail::concat;

std::string unavailable_reason() {
  try {
    const std::vector<driver::Device> devices = driver::devices();
    if (devices.empty()) return "No GPU is visible. Check CUDA_VISIBLE_DEVICES.";
    for (const driver::Device& device : devices) {
      // Older GPUs cannot add float64 atomically.
      if (device.architecture < 60) {
        return concat("A GPU is sm_", device.architecture,
                      ", and the kernels need sm_60 or later. Hide it with CUDA_VISIBLE_DEVICES.");
      }
      toolchain::nvrtc_target(device.architecture);
    }
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

size_t scratch_bytes(const Product& product) {
  check_description(product);
  return detail::plan_product(product, nullptr, 1).scratch_bytes;
}

void prepare(const Product& product) {
  check_description(product);
  detail::load_on_gpus_in_use(detail::plan_product(product, nullptr, 1));
}

void run(const Product& product, std::span<std::byte> scratch, void* stream) {
  if (const size_t needed = scratch_bytes(product); scratch.size() < needed) {
    throw InvalidArgument(concat("product: scratch has ", scratch.size(), " bytes; expected ",
                                 needed, ", as cuda::scratch_bytes says."));
  }
  detail::run_on(stream, [&](int multiprocessors) {
    return detail::plan_product(product, scratch.data(), multiprocessors);
  });
}

}  // namespace ranvier::cuda
