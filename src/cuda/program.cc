#include "cuda/program.h"

#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "ranvier/error.h"

namespace ranvier::cuda::detail {
namespace {

using ranvier::detail::concat;

static_assert(alignof(Variant) == 1, "a Variant is written out and compared as bytes");

/// CUDA's limit on a grid's second axis. Kernels loop over any further groups.
constexpr int64_t kMostLayers = 65535;

auto bytes_of(const Variant& variant) {
  return std::bit_cast<std::array<uint8_t, sizeof(Variant)>>(variant);
}

std::string symbol_of(const Launch& launch) { return "ranvier_" + std::string(launch.kernel); }

}  // namespace

std::string kind_of(const Variant& variant) {
  std::string kind = variant.result == DType::kFloat64 ? "FixedKind<double" : "FixedKind<float";
  for (const uint8_t field : bytes_of(variant)) kind += concat(", ", int{field});
  return kind + ">";
}

toolchain::NvrtcProgram program_from(std::string name, std::string source) {
  toolchain::NvrtcProgram program{
      std::move(name), std::move(source), {}, {"--std=c++20", "-default-device"}};
  for (const auto& [header, text] : embedded_headers()) program.headers.emplace_back(header, text);
  return program;
}

toolchain::NvrtcProgram program_of(const Plan& plan) {
  std::string source = concat(
      "#include \"ranvier/cuda/kernels.h\"\n"
      "using namespace ranvier::cuda::detail;\n"
      "static_assert(sizeof(Arguments) == ",
      sizeof(Arguments), ");\nusing Kind = ", kind_of(plan.variant), ";\n");
  for (const Launch& launch : plan.launches) {
    if (launch.reads_queue) continue;  // A second launch of the kernel before.
    source += concat("extern \"C\" __global__ void __launch_bounds__(kBlock, ",
                     launch.resident_blocks, ") ", symbol_of(launch),
                     "(const Arguments args) {\n  for_each_group<Kind>(args, [](Job<Kind>& job) { ",
                     launch.kernel, "(job); });\n}\n");
  }
  return program_from("ranvier_builtin.cu", std::move(source));
}

driver::Module& module_of(const Plan& plan) {
  static std::mutex mutex;
  // Never destroyed: XLA's threads may still launch while the process exits.
  static auto& modules = *new std::map<std::string, driver::Module>;
  const auto bytes = bytes_of(plan.variant);
  std::string key(bytes.begin(), bytes.end());
  for (const Launch& launch : plan.launches) key.append(launch.kernel).push_back(' ');
  const std::scoped_lock lock(mutex);
  if (const auto found = modules.find(key); found != modules.end()) return found->second;
  const auto build = [plan](int architecture) {
    return toolchain::cached_nvrtc_build(program_of(plan), architecture).image;
  };
  return modules.try_emplace(key, build).first->second;
}

void load(const Plan& plan, const driver::Scope& scope) {
  for (const Launch& launch : plan.launches) module_of(plan).function(scope, symbol_of(launch));
}

void load_on_gpus_in_use(const Plan& plan) {
  for (const driver::Device& device : driver::devices()) {
    if (driver::is_in_use(device)) load(plan, driver::Scope(device));
  }
}

void enqueue(const Plan& plan, driver::Module& module, const driver::Scope& scope,
             driver::Stream stream) {
  Arguments arguments = plan.arguments;
  void* parameter = &arguments;
  const auto layers = static_cast<uint32_t>(std::min(arguments.groups, kMostLayers));
  for (const Launch& launch : plan.launches) {
    arguments.run_bits = launch.run_bits;
    arguments.parts = launch.parts;
    arguments.reads_queue = launch.reads_queue ? 1 : 0;
    const std::string symbol = symbol_of(launch);
    driver::launch(module.function(scope, symbol),
                   {{static_cast<uint32_t>(launch.blocks), layers, 1}, {kBlock, 1, 1}}, &parameter,
                   stream, symbol);
  }
}

}  // namespace ranvier::cuda::detail
