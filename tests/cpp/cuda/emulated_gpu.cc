#include "cuda/emulated_gpu.h"

#include "cuda/emulator.h"
#include "cuda/program.h"
#include "cuda/recording_driver.h"
#include "ranvier/cuda/kernels.h"
#include "ranvier/cuda_product.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;

Variant current_variant;

template <class SumType>
struct EmulatedKind {
  using Sum = SumType;
  static const Variant& variant() { return current_variant; }
};

template <class K>
void run_kernel(const RecordingDriver::Launch& launch, const Arguments& args, uint64_t seed) {
  const std::pair<const char*, void (*)(Job<K>&)> kernels[] = {
      {"ranvier_begin_product", begin_product},
      {"ranvier_finish_product", finish_product},
      {"ranvier_push_values", push_values},
      {"ranvier_push_events", push_events},
      {"ranvier_push_coordinates", push_coordinates},
      {"ranvier_mark_listed_rows", mark_listed_rows},
      {"ranvier_push_dense", push_dense},
      {"ranvier_push_tiled_dense", push_tiled_dense},
      {"ranvier_push_values_dense", push_values_dense},
      {"ranvier_pull_values_dense", pull_values_dense},
      {"ranvier_push_generated", push_generated},
      {"ranvier_pull_rows", pull_rows},
      {"ranvier_pull_generated", pull_generated},
      {"ranvier_per_synapse_rows", per_synapse_rows},
      {"ranvier_per_synapse_coordinates", per_synapse_coordinates},
      {"ranvier_write_generated", write_generated},
      {"ranvier_bitpack", bitpack},
      {"ranvier_count_active", count_active},
      {"ranvier_list_active", list_active}};
  for (const auto& kernel : kernels) {
    if (launch.kernel->name != kernel.first) continue;
    return emulate(launch.shape.grid[0], launch.shape.grid[1], seed,
                   [&] { for_each_group<K>(args, kernel.second); });
  }
  throw std::logic_error("The emulator has no kernel " + launch.kernel->name);
}

}  // namespace

void run_emulated(const Plan& plan, uint64_t seed) {
  current_variant = plan.variant;
  RecordingDriver driver;
  driver.on_launch = [&](RecordingDriver::Launch launch, void** arguments) {
    const auto& args = *static_cast<const Arguments*>(arguments[0]);
    // A grid has fewer layers than groups only beyond 65,535; this reaches that loop with three.
    launch.shape.grid[1] = std::min(launch.shape.grid[1], 2U);
    plan.variant.result == DType::kFloat64 ? run_kernel<EmulatedKind<double>>(launch, args, ++seed)
                                           : run_kernel<EmulatedKind<float>>(launch, args, ++seed);
  };
  cuda::driver::Module module([](int /*architecture*/) { return "emulated"; });
  enqueue(plan, module, cuda::driver::Scope(driver.stream()), driver.stream());
}

Plan run_emulated(const Product& product, uint64_t seed, int multiprocessors) {
  const size_t offset = seed % 16;
  std::vector<char> scratch(offset + cuda::scratch_bytes(product), seed % 2 == 0 ? 0x7f : -1);
  Plan plan =
      plan_product(product, reinterpret_cast<std::byte*>(scratch.data() + offset), multiprocessors);
  run_emulated(plan, seed);
  return plan;
}

}  // namespace ranvier::testing
