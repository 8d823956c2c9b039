// The settings of the compilers and of their cache.
#include "capi/status.h"
#include "toolchain/cache.h"
#include "toolchain/compilers.h"
#include "toolchain/nvrtc.h"

using namespace ranvier;
using namespace ranvier::capi;

RANVIER_EXPORT int ranvier_set_cache_directory(const char* path) {
  return guarded([&] { toolchain::set_cache_directory(path); });
}

RANVIER_EXPORT int ranvier_cache_directory(List* result) {
  return guarded([&] { *result = lend({toolchain::cache_directory()}); });
}

RANVIER_EXPORT int ranvier_clear_cache(const char* name, int64_t* removed) {
  return guarded([&] { *removed = toolchain::clear_cache(name); });
}

/// Sets the field of ToolchainSettings that has this name.
RANVIER_EXPORT int ranvier_set_toolchain(const char* field, List values) {
  return guarded([&] {
    toolchain::ToolchainSettings settings = toolchain::toolchain_settings();
    const std::string_view name = field;
    if (name == "package_directories") settings.package_directories = strings_of(values);
    if (name == "architectures") settings.architectures = strings_of(values);
    if (name == "nvcc_preference") settings.nvcc_preference = values[0];
    toolchain::set_toolchain_settings(std::move(settings));
  });
}

RANVIER_EXPORT int ranvier_chosen_architectures(List* result) {
  return guarded([&] { *result = lend(toolchain::toolchain_settings().architectures); });
}

RANVIER_EXPORT int ranvier_describe_toolchain(List* result) {
  return guarded([&] { *result = lend(toolchain::describe_toolchain()); });
}

RANVIER_EXPORT int ranvier_set_nvrtc_candidates(List paths) {
  return guarded([&] { toolchain::set_nvrtc_candidates(strings_of(paths)); });
}
